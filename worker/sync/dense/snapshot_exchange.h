// Brings a job's replicated state to a worker that joins it. The joiner asks each owner, each owner
// asks a worker that has the model, and that donor sends the owner's chunks. This is both the
// joiner's and the donor's end. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "worker/sync/dense/resend_buffer.h"
#include "worker/sync/parameter_sync.h"

namespace tandem {

class SnapshotExchange {
 public:
  // Snapshots bring along the last replies, from and to `replies`.
  SnapshotExchange(const SyncContext& context, ResendBuffer* replies)
      : rounds_(context.rounds), state_(context.state), send_(context.send), replies_(replies) {}

  void Regroup();
  // A stream has opened: its owner's request is void, and a joiner asks again.
  void OnOpened(int owner);

  void OnRequest(int owner, int64_t version);
  absl::Status Donate();

  // Returns whether all chunks of one version are now in. The rounds have then been joined.
  absl::StatusOr<bool> Take(int owner, const Snapshot& snapshot);

 private:
  void UpdateWantedVersion();
  void DonateOpaqueState(int owner);
  void SendRequest(int owner);

  RoundClient* rounds_;
  StateDict* state_;
  SendFrame send_;
  ResendBuffer* replies_;

  // A donor's: by owner, the version that its joiners want.
  std::map<int, int64_t> wanted_;
  // A joiner's: the version that it is collecting, and what has come of it.
  int64_t version_ = 0;
  std::set<int> chunks_;
  std::string opaque_;
  std::optional<RoundDecision> decision_;
};

}  // namespace tandem
