// A server's end of a job's streams, without the sockets: frames in, outgoing frames out. Shards
// and relays each have one kind for chunks and one for rows. None is thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"
#include "proto/status.pb.h"

namespace tandem {

// A peer is a worker's rank, or below zero, a relay.
inline int PeerOfRelay(int relay) { return ~relay; }
inline bool IsRelay(int peer) { return peer < 0; }
inline int PeerOf(const Open& open) {
  return open.from_relay() ? PeerOfRelay(open.rank()) : open.rank();
}

// Refuses anyone but a worker or a relay of that plan who means to reach that owner.
absl::Status CheckOpen(const Plan& plan, int owner, const Open& open);

class FrameHandler {
 public:
  // For those of `peers` that have an open stream.
  struct OutgoingFrame {
    std::vector<int> peers;
    OwnerFrame frame;
  };
  using OutgoingFrames = std::vector<OutgoingFrame>;

  virtual ~FrameHandler() = default;

  // Admits a stream in place of that peer's last.
  virtual absl::StatusOr<OutgoingFrames> Connect(const Open& open) = 0;
  virtual OutgoingFrames Disconnect(int peer) = 0;
  // A repeat changes nothing, and neither does a malformed frame, which is InvalidArgument. `now`
  // is when it came, in seconds.
  virtual absl::StatusOr<OutgoingFrames> Receive(int peer, WorkerFrame frame, double now) = 0;
  // While this holds, that peer's stream is not read.
  virtual bool IsAhead(int peer) const = 0;
};

// Appends a frame for those peers to `out`, and returns it to be filled in.
inline OwnerFrame& Post(FrameHandler::OutgoingFrames& out, std::vector<int> peers) {
  return out.emplace_back(std::move(peers)).frame;
}

// It stands in for one owner, and lives as long as its own stream to that owner. When that breaks,
// so do the workers' streams, and they send again what is not yet answered.
class RelayHandler : public FrameHandler {
 public:
  struct Context {
    std::vector<int> ranks() const;
    absl::Status Check(const Open& open) const;

    Plan plan;
    // Their indices in the plan.
    int relay;
    int owner;
    // Queues a frame for the owner.
    std::function<void(WorkerFrame)> send;
    // Counts are added to this, which outlives the handler.
    RelayStatus* status;
  };

  virtual absl::StatusOr<OutgoingFrames> ReceiveFromOwner(const OwnerFrame& frame) = 0;
  // Sends on what has waited for long enough. Under a quorum it is due every kTickSeconds.
  virtual absl::Status Tick(double now) = 0;
  // A relay reads all its streams, since any worker's frame may be the one that a sum lacks.
  bool IsAhead(int /*peer*/) const final { return false; }

 protected:
  static void CountFlow(RelayStatus::Flow& flow, int64_t taken, int64_t passed) {
    flow.set_taken(flow.taken() + taken);
    flow.set_passed(flow.passed() + passed);
  }
};

}  // namespace tandem
