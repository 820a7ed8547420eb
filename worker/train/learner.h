// What one worker does alone: a model, its weights, its optimizer and its batches, on one device.
// It knows nothing of rounds. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "common/placement/plan.h"
#include "kernels/arena.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/models/weights.h"
#include "worker/nn/model.h"
#include "worker/train/loss_tracker.h"
#include "worker/train/model_state.h"
#include "worker/train/row_feed.h"
#include "worker/train/train_step.h"

namespace tandem {

class Learner final : public TrainStep {
 public:
  // The weights start as the job's seed or `init` says.
  static absl::StatusOr<std::unique_ptr<Learner>> Create(const Job& job, int rank,
                                                         const JobData& data, Device* device);
  // One with no weights yet, for a sharded job. It needs UseState, and `state` must outlive the
  // steps and tests.
  static absl::StatusOr<std::unique_ptr<Learner>> CreateBare(const Job& job, int rank,
                                                             const JobData& data, Device* device);
  absl::Status UseState(ModelState* state) override;

  const Layout& layout() const { return model_->layout(); }
  int64_t state_bytes() const { return state_->bytes(); }

  Device& device() const override { return arena_->device(); }
  Model* model() override { return model_.get(); }
  ModelBuffers buffers() const override { return state_->buffers(); }
  void AddTo(WorkerStatus& status) const override { status.set_state_bytes(state_bytes()); }
  void UseRows(RowSource* source) override;
  void Deal(Turn turn, int64_t job_examples) override;
  void Resume(Turn turn, int64_t steps, int64_t data_position) override;
  int64_t data_position() const override { return train_.feed().position(); }
  absl::StatusOr<bool> Ready() override { return train_.Ready(); }
  absl::Status ComputeGradient(double job_step = 0) override;
  void ApplyGradient(double job_step, int64_t total_steps) override {
    state_->Apply(job_step, total_steps);
  }
  absl::StatusOr<std::optional<double>> TakeLoss() override;
  absl::StatusOr<std::optional<EvalPartial>> Evaluate(const float* weights) override;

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
  ops::PassState* pass_state_;
  RowFeed train_;
  RowFeed test_;
  LossTracker train_scores_;
  LossTracker test_scores_;
  // The scores may be of a test that was cut short while it waited for rows.
  bool test_is_stale_ = false;
  int64_t steps_ = 0;
};

}  // namespace tandem
