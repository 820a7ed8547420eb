// Moves a worker's frames to and from the owners of a job's chunks.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"

namespace tandem {

// One thread calls it. Frames to or from one owner keep their order.
class Transport {
 public:
  struct Delivery {
    int owner;
    OwnerFrame frame;
    // By Now().
    double arrived = 0;
  };

  struct Traffic {
    int64_t sent = 0;
    int64_t received = 0;
  };

  virtual ~Transport() = default;

  // Returns at once; the frame travels while the caller computes.
  virtual void Send(int owner, WorkerFrame frame) = 0;
  // Waits up to `seconds` for a frame. A stream that has broken is an error.
  virtual absl::StatusOr<std::optional<Delivery>> Receive(double seconds) = 0;
  // In bytes, headers included.
  virtual Traffic traffic() const = 0;
};

}  // namespace tandem
