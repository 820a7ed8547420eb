// Where a Learner's weights, gradient and optimizer state are kept: all on this worker, or in parts
// on all workers.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "worker/nn/parameters.h"

namespace tandem {

class ModelState {
 public:
  using Work = absl::FunctionRef<absl::Status(ParameterView&)>;

  virtual ~ModelState() = default;

  // Whether its memory could be had, and how much that is.
  virtual absl::Status status() const = 0;
  virtual int64_t bytes() const = 0;
  // A WeightSink.
  virtual absl::Status Write(int64_t offset, absl::Span<const float> values) = 0;

  // Runs `pass` for each part of a step's batch, and keeps the mean of their gradients.
  virtual absl::Status Step(Work pass) = 0;
  // Queues the optimizer's update, at the rate of that step of the job. A sharded model may wait
  // for the other workers.
  virtual absl::Status Apply(double job_step, int64_t total_steps) = 0;
  // Runs `test`, which makes so many passes, on the global model. `global_weights` is what the
  // rounds have of that.
  virtual absl::Status Test(const float* global_weights, int64_t passes, Work test) = 0;
  // As for a TrainStep.
  virtual bool MayCopyModel(uint64_t request) = 0;
};

}  // namespace tandem
