// Where a model's rows come from, and where their gradients go. One thread calls it.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace tandem {

class RowSource {
 public:
  // Each has a queue of pulls. A key that has no row reads as its first values for training, and as
  // zeros for a test.
  enum class Use : uint8_t { kTraining, kTest };

  virtual ~RowSource() = default;

  // Asks for the rows of the batch after those already asked for. No key comes twice.
  virtual absl::Status Pull(Use use, absl::Span<const uint64_t> keys) = 0;
  // Whether the oldest pull can be taken, and takes it.
  virtual bool Ready(Use use) = 0;
  virtual void Take(Use use, float* rows) = 0;
  // Empties the queue.
  virtual void Forget(Use use) = 0;
  // The gradient of the rows last taken for training, at that step of the job.
  virtual absl::Status Push(const float* gradient, double job_step) = 0;
};

}  // namespace tandem
