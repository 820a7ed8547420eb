// A SyncServer as its streams see it. A relay's stream carries the frames of all that relay's
// workers, so this unpacks them, and sends a frame for several of those workers once.
#pragma once

#include <set>

#include "common/aggregate/frame_handler.h"
#include "common/aggregate/sync_server.h"

namespace tandem {

class RelayDemux final : public FrameHandler {
 public:
  // For one generation of `owner`, which has that `index` and outlives it.
  RelayDemux(SyncServer* owner, int index) : owner_(owner), index_(index) {}

  absl::StatusOr<OutgoingFrames> Connect(const Open& open) override;
  OutgoingFrames Disconnect(int peer) override;
  absl::StatusOr<OutgoingFrames> Receive(int peer, WorkerFrame frame, double now) override;
  bool IsAhead(int peer) const override;
  // As for the SyncServer.
  absl::StatusOr<OutgoingFrames> Tick(double now);

  // Whether that worker has a stream, to here or to its relay.
  bool Reaches(int rank) const { return connected_.contains(rank); }

 private:
  absl::StatusOr<OutgoingFrames> ConnectWorker(const Open& open);
  OutgoingFrames DisconnectWorker(int rank);
  OutgoingFrames Address(OutgoingFrames outgoing) const;

  SyncServer* owner_;
  int index_;
  std::set<int> connected_;
};

}  // namespace tandem
