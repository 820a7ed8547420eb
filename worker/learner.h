// What one worker does alone: a model, its weights, its optimizer and its batches, on one device.
// It knows nothing of rounds. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/optim/optimizer.h"
#include "common/sync/replica.h"
#include "kernels/arena.h"
#include "kernels/transfer.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

class Learner {
 public:
  // The weights start as zeros, for the caller to fill.
  static absl::StatusOr<std::unique_ptr<Learner>> Create(const Job& job, int rank, JobData data,
                                                         Device* device);

  Device& device() const { return arena_.device(); }
  const Layout& layout() const { return model_->layout(); }
  ModelBuffers buffers() const { return buffers_; }

  // Queues the gradient of this worker's next batch. The host waits only if it is two batches
  // ahead.
  absl::Status ComputeGradient();
  // Queues the optimizer's update, at the rate of that step of the job.
  void ApplyGradient(double job_step, int64_t total_steps);

  // The mean loss of the steps since the last call, if there were any. A NaN or infinite loss is an
  // error that names its step.
  absl::StatusOr<std::optional<double>> TakeLoss();

  // Tests `weights`, on the device, with this worker's share of the test data.
  absl::StatusOr<Tally> Evaluate(const float* weights);

 private:
  struct Batch {
    Mirror<float> features;
    Mirror<int32_t> labels;
  };

  struct Totals {
    double loss = 0;
    int64_t correct = 0;
    uint32_t first_bad_step = 0;
  };

  Learner(const Job& job, int rank, JobData data, Device* device);
  // Loads example(0) to example(rows - 1), scores them and, with `backward`, finds the gradient.
  absl::Status RunBatch(ParameterView& parameters, const Dataset& dataset, int rows,
                        absl::FunctionRef<int64_t(int)> example, Mirror<ops::RowScore>& scores,
                        bool backward);
  absl::StatusOr<Totals> TakeTotals(Mirror<ops::RowScore>& scores);

  int rank_;
  int workers_;
  int batch_size_;
  uint64_t order_seed_;
  JobData data_;
  Arena arena_;
  std::unique_ptr<Model> model_;
  ModelBuffers buffers_;
  FlatView view_;
  Optimizer optimizer_;
  // The host fills one while the device reads the other.
  std::array<Batch, 2> batches_;
  int64_t batches_run_ = 0;
  Mirror<ops::RowScore> train_scores_;
  Mirror<ops::RowScore> test_scores_;
  int64_t steps_ = 0;
  int64_t steps_in_scores_ = 0;
};

}  // namespace tandem
