// What a Trainer trains: a model of the zoo, or one that a user's program computes. Not
// thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "worker/sync/parameter_sync.h"

namespace tandem {

class TrainStep {
 public:
  enum class Readiness : uint8_t {
    kReady,
    // Frames must come first, such as the rows of the next batch.
    kAwaitsFrames,
    // The Trainer's caller must act first, so the Trainer returns.
    kAwaitsCaller,
  };

  virtual ~TrainStep() = default;

  virtual Device& device() const = 0;

  // Comes first in each stay in a job. Adds its state to the context's, and returns the syncs that
  // its parameters need. They live as long as the Trainer.
  virtual absl::StatusOr<Syncs> Attach(const SyncContext& context) = 0;
  // From now on it reads every `turn.of`-th batch, offset by `turn.index`, starting after the job's
  // first `job_examples`.
  virtual void Deal(Turn turn, int64_t job_examples) = 0;

  // Whether the rounds' next action may be taken now.
  virtual absl::StatusOr<Readiness> Prepare(const RoundClient& rounds) = 0;
  // Queues the gradient of this worker's next batch. The host waits only if it is two batches
  // ahead, or for the gradient of a table's rows, which it pushes for that step of the job.
  virtual absl::Status ComputeGradient(double job_step) = 0;
  // Queues the optimizer's update, at the rate of that step of the job.
  virtual absl::Status ApplyGradient(double job_step, int64_t total_steps) = 0;
  // The learning rate at that step, over the highest that it has been.
  virtual double ShareOfPeakRate(double job_step, int64_t total_steps) const = 0;
  // The mean loss of the steps since the last call, if there were any. A NaN or infinite loss is an
  // error that names its step.
  virtual absl::StatusOr<std::optional<double>> TakeLoss() = 0;
  // Tests `weights`, on the device, with this worker's share of the test data. While rows are
  // awaited it returns nothing, and the next call goes on from there.
  virtual absl::StatusOr<std::optional<EvalPartial>> Evaluate(const float* weights) = 0;

  // Whether now is the time to copy the model for that request. It is asked until it is.
  virtual bool MayCopyModel(uint64_t request) = 0;
  // Each adds what only it knows.
  virtual void AddTo(WorkerStatus& status) const = 0;
  virtual void AddTo(Manifest::Worker& saved) const = 0;
};

}  // namespace tandem
