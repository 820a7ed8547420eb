// What one worker does alone: a model, its weights, its optimizer and its batches, on one device.
// It knows nothing of rounds. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/sync/plan.h"
#include "kernels/arena.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/model_state.h"
#include "worker/models/weights.h"
#include "worker/nn/model.h"
#include "worker/row_feed.h"
#include "worker/scoreboard.h"

namespace tandem {

class Learner {
 public:
  // The weights start as the job's seed or `init` says.
  static absl::StatusOr<std::unique_ptr<Learner>> Create(const Job& job, int rank,
                                                         const JobData& data, Device* device);
  // One with no weights yet, for a sharded job. It needs UseState, and `state` must outlive the
  // steps and tests.
  static absl::StatusOr<std::unique_ptr<Learner>> CreateBare(const Job& job, int rank,
                                                             const JobData& data, Device* device);
  absl::Status UseState(ModelState* state);

  Device& device() const { return arena_->device(); }
  const Layout& layout() const { return model_->layout(); }
  Model& model() { return *model_; }
  ModelBuffers buffers() const { return state_->buffers(); }
  int64_t state_bytes() const { return state_->bytes(); }

  // Takes that turn at the data, from the place that a job of so many examples has reached.
  void Deal(Turn turn, int64_t job_examples);
  // Takes it up where this worker's own checkpoint left off.
  void Resume(Turn turn, int64_t steps, int64_t data_position);
  int64_t data_position() const { return train_.feed().position(); }

  // A model with a table needs this first. `source` must outlive the steps and tests.
  void UseRows(RowSource* source);
  // Whether the next batch's rows are in, as they must be for ComputeGradient.
  absl::StatusOr<bool> Ready() { return train_.Ready(); }

  // Queues the gradient of this worker's next batch. The host waits only if it is two batches
  // ahead, or for the gradient of a table's rows, which it pushes for that step of the job.
  absl::Status ComputeGradient(double job_step = 0);
  // Queues the optimizer's update, at the rate of that step of the job.
  void ApplyGradient(double job_step, int64_t total_steps) { state_->Apply(job_step, total_steps); }

  // The mean loss of the steps since the last call, if there were any. A NaN or infinite loss is an
  // error that names its step.
  absl::StatusOr<std::optional<double>> TakeLoss();

  // Tests `weights`, on the device, with this worker's share of the test data. While rows
  // are awaited it returns nothing, and the next call goes on from there.
  absl::StatusOr<std::optional<Tally>> Evaluate(const float* weights);

 private:
  Learner(const Job& job, int rank, const JobData& data, std::unique_ptr<Arena> arena,
          std::unique_ptr<Model> model);

  static absl::StatusOr<std::unique_ptr<Learner>> Build(const Job& job, int rank,
                                                        const JobData& data, Device* device);
  absl::Status LoadInit(const WeightSink& sink) const;
  void Restart(Turn turn, int64_t position);

  const Job job_;
  int rank_;
  int64_t test_size_;
  std::unique_ptr<Arena> arena_;
  std::unique_ptr<Model> model_;
  // Null once it has been read, or if the job names none.
  std::shared_ptr<const SafetensorsFile> init_;
  std::unique_ptr<ModelState> whole_state_;
  ModelState* state_ = nullptr;
  uint64_t dropout_seed_;
  RowFeed train_;
  RowFeed test_;
  Scoreboard train_scores_;
  Scoreboard test_scores_;
  // The scores may be of a test that was cut short while it waited for rows.
  bool test_is_stale_ = false;
  int64_t steps_ = 0;
};

}  // namespace tandem
