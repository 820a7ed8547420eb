// Moves a worker's frames to and from the owners of a job's chunks.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"
#include "proto/data.pb.h"

namespace tandem {

// One thread calls it. Streams are numbered as Routes or Peer has it, and each keeps its order.
class Transport {
 public:
  struct Delivery {
    int stream;
    OwnerFrame frame;
    // By Now().
    double arrived = 0;
  };

  struct Traffic {
    int64_t sent = 0;
    int64_t received = 0;
  };

  virtual ~Transport() = default;

  // Ends any streams, drops what has come by them, and opens those of the plan. A
  // stream that breaks is opened again. Each time, the first frame by it is `opened`.
  virtual void Connect(const Plan& plan, bool joining) = 0;
  // Returns at once; the frame travels while the caller computes. It is lost if its stream, the one
  // of the last `opened` received, breaks.
  virtual void Send(int stream, WorkerFrame frame) = 0;
  // Waits up to `seconds` for a frame. A frame that an owner has refused is an error.
  virtual absl::StatusOr<std::optional<Delivery>> Receive(double seconds) = 0;
  // In bytes, headers included.
  virtual Traffic traffic() const = 0;
  // Adds what it knows of the links.
  virtual void AddTo(TaskReport& report) const = 0;

  // For one that is an owner too, as for a Peer. Restore follows the first Connect.
  virtual absl::Status Restore(const CheckpointReader& /*checkpoint*/) { return absl::OkStatus(); }
  virtual void Order(const CheckpointOrder& /*order*/) {}
  virtual void AddState(CheckpointShare& /*share*/) {}
};

}  // namespace tandem
