// Brings a job's replicated state to a worker that joins it. The joiner asks the controller, which
// picks a donor. The donor copies its state between two rounds and trains on, and the joiner asks
// for the copy's pieces a few at a time. This is both the joiner's and the donor's end. Not
// thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/sync/dense/resend_buffer.h"
#include "worker/sync/parameter_sync.h"

namespace tandem {

class SnapshotExchange {
 public:
  // Snapshots bring along the last replies, from and to `replies`.
  SnapshotExchange(const SyncContext& context, ResendBuffer* replies)
      : rounds_(context.rounds), state_(context.state), send_(context.send), replies_(replies) {}

  // The stream to the controller has ended, and with it all that this worker was giving.
  void DropDonations();
  void OnRequest(const SnapshotRequest& request);
  absl::Status Donate();

  // A joiner starts its snapshot, or starts it anew.
  absl::Status Ask();
  // Returns whether that was the last piece. The rounds have then been joined.
  absl::StatusOr<bool> Take(const Snapshot& piece);

 private:
  using Pieces = std::vector<Snapshot>;
  struct Donation {
    SnapshotRequest request;
    // Null until the state is copied, and again once all is sent.
    std::shared_ptr<const Pieces> pieces;
    int sent = 0;
    // The place in the request's hashes of the next array.
    int hashes_used = 0;
  };

  static bool NeedsCopy(const Donation& donation) {
    return donation.pieces == nullptr && donation.sent == 0;
  }
  absl::StatusOr<Pieces> Copy() const;
  void SendPieces(Donation& donation);
  void UpdateDonationDue();
  void SendRequest(SnapshotRequest request);
  void Send(WorkerFrame frame) const;

  RoundClient* rounds_;
  StateDict* state_;
  SendFrame send_;
  ResendBuffer* replies_;

  // A donor's, by the joiner's rank. Joiners share a copy for as long as its version is the latest.
  std::map<int, Donation> donations_;
  std::weak_ptr<const Pieces> last_copy_;
  int64_t last_version_ = 0;
  // A joiner's.
  int64_t attempt_ = 0;
  int taken_ = 0;
  std::string opaque_;
};

}  // namespace tandem
