// What a Trainer trains: a model of the zoo, or a guest's. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "common/placement/plan.h"
#include "proto/data.pb.h"
#include "worker/sync/dense/sync_client.h"
#include "worker/sync/table/row_source.h"

namespace tandem {

class Model;
class ModelState;

class TrainStep {
 public:
  virtual ~TrainStep() = default;

  virtual Device& device() const = 0;
  virtual ModelBuffers buffers() const = 0;
  // Adds what only it knows.
  virtual void AddTo(WorkerStatus& status) const = 0;

  // For a sharded job, which only the zoo's models can have.
  virtual Model* model() { return nullptr; }
  virtual absl::Status UseState(ModelState* /*state*/) { return absl::UnimplementedError(""); }
  // A model with a table needs this first. `source` must outlive the steps and tests.
  virtual void UseRows(RowSource* /*source*/) {}

  // Takes that turn at the data, from the place that a job of so many examples has reached.
  virtual void Deal(Turn /*turn*/, int64_t /*job_examples*/) {}
  // Takes it up where this worker's own checkpoint left off.
  virtual void Resume(Turn /*turn*/, int64_t /*steps*/, int64_t /*data_position*/) {}
  virtual int64_t data_position() const { return 0; }

  // Whether the client's next action may be taken now. A guest must first be asked for its
  // part in that, and the Trainer then returns.
  virtual bool Allows(const SyncClient& /*sync_client*/) { return true; }
  // Whether the weights are as the last step left them.
  virtual bool WeightsAreIn() const { return true; }
  // Whether the next batch's rows are in, as they must be for ComputeGradient.
  virtual absl::StatusOr<bool> Ready() { return true; }

  // Queues the gradient of this worker's next batch. The host waits only if it is two batches
  // ahead, or for the gradient of a table's rows, which it pushes for that step of the job.
  virtual absl::Status ComputeGradient(double job_step) = 0;
  // Queues the optimizer's update, at the rate of that step of the job.
  virtual void ApplyGradient(double job_step, int64_t total_steps) = 0;
  // The mean loss of the steps since the last call, if there were any. A NaN or infinite loss is an
  // error that names its step.
  virtual absl::StatusOr<std::optional<double>> TakeLoss() { return std::nullopt; }
  // Tests `weights`, on the device, with this worker's share of the test data. While rows are
  // awaited it returns nothing, and the next call goes on from there.
  virtual absl::StatusOr<std::optional<EvalPartial>> Evaluate(const float* /*weights*/) {
    return EvalPartial();
  }
};

}  // namespace tandem
