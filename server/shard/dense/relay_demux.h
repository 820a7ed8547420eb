// An Owner as its streams see it. A relay's stream carries the frames of all that relay's workers,
// so this unpacks them, and sends a letter for several of those workers once.
#pragma once

#include <set>

#include "common/aggregate/frame_handler.h"
#include "common/aggregate/sync_server.h"

namespace tandem {

class Gateway final : public Hub {
 public:
  // For one generation of `owner`, which has that `index` and outlives it.
  Gateway(Owner* owner, int index) : owner_(owner), index_(index) {}

  absl::StatusOr<Letters> Connect(const Open& open) override;
  Letters Disconnect(int peer) override;
  absl::StatusOr<Letters> Receive(int peer, WorkerFrame frame, double now) override;
  bool IsAhead(int peer) const override;

  // Whether that worker has a stream, to here or to its relay.
  bool Reaches(int rank) const { return connected_.contains(rank); }

 private:
  absl::StatusOr<Letters> ConnectWorker(const Open& open);
  Letters DisconnectWorker(int rank);
  Letters Address(Letters letters) const;

  Owner* owner_;
  int index_;
  std::set<int> connected_;
};

}  // namespace tandem
