// The TrainStep of a model of the zoo: the model, its weights, its optimizer and its batches, on
// one device. It also trains alone, with no Trainer. Not thread-safe.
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
#include "worker/learner/evaluation.h"
#include "worker/learner/loss_tracker.h"
#include "worker/learner/row_feed.h"
#include "worker/learner/whole_state.h"
#include "worker/models/weights.h"
#include "worker/nn/model.h"
#include "worker/train/train_step.h"

namespace tandem {

class Learner final : public TrainStep {
 public:
  // The weights start as the job's seed or `init` says. A sharded job's have no place until Attach.
  static absl::StatusOr<std::unique_ptr<Learner>> Create(const Job& job, int rank,
                                                         const JobData& data, Device* device);

  const Layout& layout() const { return model_->layout(); }
  // Not for a sharded job.
  const WholeState& whole_state() const { return *whole_state_; }
  // For training alone: a model with a table needs this first. `source` must outlive the steps and
  // tests.
  void UseRows(RowSource* source);
  // Whether the next batch's rows are in, as they must be for ComputeGradient.
  absl::StatusOr<bool> Ready() { return train_.Ready(); }

  Device& device() const override { return arena_->device(); }
  absl::StatusOr<Syncs> Attach(const SyncContext& context) override;
  void Deal(Turn turn, int64_t job_examples) override;
  absl::StatusOr<Readiness> Prepare(const RoundClient& rounds) override;
  absl::Status ComputeGradient(double job_step = 0) override;
  absl::Status ApplyGradient(double job_step, int64_t total_steps) override {
    return state_->Apply(job_step, total_steps);
  }
  double ShareOfPeakRate(double job_step, int64_t total_steps) const override;
  absl::StatusOr<std::optional<double>> TakeLoss() override;
  absl::StatusOr<std::optional<EvalPartial>> Evaluate(const float* weights) override;
  bool MayCopyModel(uint64_t request) override { return state_->MayCopyModel(request); }
  void AddTo(WorkerStatus& status) const override { status.set_state_bytes(state_->bytes()); }
  void AddTo(Manifest::Worker& saved) const override {
    saved.set_data_position(train_.feed().position());
  }

 private:
  Learner(const Job& job, int rank, const JobData& data, std::unique_ptr<Arena> arena,
          std::unique_ptr<Model> model);

  // Gives it the first weights. `state` must outlive the steps and tests.
  absl::Status UseState(ModelState* state);
  absl::StatusOr<Syncs> AttachWhole(const SyncContext& context);
  absl::StatusOr<Syncs> AttachSharded(const SyncContext& context);
  absl::Status LoadInit(const WeightSink& sink) const;
  void Restart(Turn turn, int64_t position);
  void SeekBatch(std::optional<int64_t> leased);
  void RestartTest(Turn share);

  const Job job_;
  int rank_;
  // See Dataset::mean_labels.
  std::optional<double> mean_labels_;
  std::unique_ptr<Arena> arena_;
  std::unique_ptr<Model> model_;
  // Null once it has been read, or if the job names none.
  std::shared_ptr<const SafetensorsFile> init_;
  std::unique_ptr<WholeState> whole_state_;
  ModelState* state_ = nullptr;
  uint64_t dropout_seed_;
  ops::PassState* pass_state_;
  RowFeed train_;
  LossTracker train_scores_;
  std::unique_ptr<Evaluation> test_;
  Turn test_share_;
  // Null while it trains alone.
  const RoundClient* rounds_ = nullptr;
  // Of the latest test that it has begun.
  int64_t tested_round_ = 0;
  int64_t steps_ = 0;
};

}  // namespace tandem
