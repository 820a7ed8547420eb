// Moves a worker's frames to and from the owners of a job's chunks.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "common/checkpoint/checkpoint.h"
#include "common/placement/routes.h"
#include "proto/control.pb.h"

namespace tandem {

// The chunks and the hops' residuals that a worker keeps under a plan in which workers are owners.
class LocalOwner {
 public:
  virtual ~LocalOwner() = default;

  // Comes between the first Connect and the first push.
  virtual absl::Status Restore(const CheckpointReader& checkpoint) = 0;
  virtual void Order(const CheckpointOrder& order) = 0;
  // The worker saves between a merge and a push, when no sum here can move on.
  virtual void AddState(CheckpointShare& share) = 0;
};

// One thread calls it. Each stream keeps its order.
class Transport {
 public:
  struct Delivery {
    StreamId stream;
    OwnerFrame frame;
    // In seconds, by the Trainer's clock.
    double arrived = 0;
  };
  struct Traffic {
    int64_t sent = 0;
    int64_t received = 0;
  };

  virtual ~Transport() = default;

  // Ends any streams, drops what has come by them, and opens those of the plan for these channels
  // and for round control. A stream that breaks is opened again. Each time, its first frame is
  // `opened`.
  virtual absl::Status Connect(const Plan& plan, const Channels& channels, bool joining) = 0;

  // Returns at once; the frame travels while the caller computes. It is lost if there is no such
  // stream, or if the stream of the last `opened` received breaks.
  virtual void Send(StreamId stream, WorkerFrame frame) = 0;

  // Waits up to `seconds` for a frame. A frame that an owner has refused is an error.
  virtual absl::StatusOr<std::optional<Delivery>> Receive(double seconds) = 0;

  // In bytes, headers included.
  virtual Traffic traffic() const = 0;
  // Adds what it knows of the links.
  virtual void AddTo(TaskReport& report) const = 0;
  // Null where shards are the owners.
  virtual LocalOwner* local_owner() = 0;
};

}  // namespace tandem
