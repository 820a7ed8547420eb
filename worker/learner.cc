#include "worker/learner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"
#include "worker/data/order.h"
#include "worker/models/mlp.h"

namespace tandem {

Learner::Learner(const Job& job, int rank, JobData data, Device* device)
    : rank_(rank),
      workers_(job.workers()),
      batch_size_(job.batch_size()),
      order_seed_(SeedFor(job, Draw::kExampleOrder)),
      data_(std::move(data)),
      arena_(device),
      model_(NewMlp(job.model().mlp(), data_.shape, batch_size_, arena_)),
      buffers_{arena_.New<float>(ParameterCount(layout())),
               arena_.New<float>(ParameterCount(layout()))},
      view_(layout(), buffers_.weights, buffers_.gradient),
      optimizer_(job.optimizer(), ParameterCount(layout()), arena_),
      batches_{Batch{{arena_, int64_t{batch_size_} * data_.shape.features}, {arena_, batch_size_}},
               Batch{{arena_, int64_t{batch_size_} * data_.shape.features}, {arena_, batch_size_}}},
      train_scores_(arena_, batch_size_),
      test_scores_(arena_, batch_size_) {}

absl::StatusOr<std::unique_ptr<Learner>> Learner::Create(const Job& job, int rank, JobData data,
                                                         Device* device) {
  std::unique_ptr<Learner> learner(new Learner(job, rank, std::move(data), device));
  if (const int64_t count = ParameterCount(learner->layout()); count > kMostParameters) {
    return Invalid("the model has ", count, " parameters; the limit is ", kMostParameters);
  }
  RETURN_IF_ERROR(learner->arena_.status());
  return learner;
}

absl::Status Learner::RunBatch(ParameterView& parameters, const Dataset& dataset, int rows,
                               absl::FunctionRef<int64_t(int)> example,
                               Mirror<ops::RowScore>& scores, bool backward) {
  Batch& batch = batches_[batches_run_++ % 2];
  RETURN_IF_ERROR(batch.features.Wait());
  RETURN_IF_ERROR(batch.labels.Wait());
  for (int row = 0; row < rows; ++row) {
    batch.labels.host()[row] =
        dataset.Read(example(row), batch.features.host() + int64_t{row} * data_.shape.features);
  }
  batch.features.Upload();
  batch.labels.Upload();
  float* logits = model_->Forward(parameters, batch.features.device(), rows);
  device().Run(ops::SoftmaxCrossEntropy{logits, batch.labels.device(), rows, data_.shape.classes,
                                        scores.device(), static_cast<uint32_t>(steps_)});
  if (backward) model_->Backward(parameters, logits);
  batch.features.Release();
  batch.labels.Release();
  return absl::OkStatus();
}

absl::Status Learner::ComputeGradient() {
  const int64_t first = (steps_++ * workers_ + rank_) * batch_size_;
  ++steps_in_scores_;
  return RunBatch(
      view_, *data_.train, batch_size_,
      [&](int row) { return ExampleAt(first + row, data_.train->size(), order_seed_); },
      train_scores_, /*backward=*/true);
}

void Learner::ApplyGradient(double job_step, int64_t total_steps) {
  optimizer_.Step(buffers_.weights, buffers_.gradient, job_step, total_steps);
}

absl::StatusOr<Learner::Totals> Learner::TakeTotals(Mirror<ops::RowScore>& scores) {
  scores.Download();
  RETURN_IF_ERROR(scores.Wait());
  Totals totals;
  for (ops::RowScore& score : absl::MakeSpan(scores.host(), scores.size())) {
    totals.loss += score.loss;
    totals.correct += score.correct;
    if (score.bad_step != 0 &&
        (totals.first_bad_step == 0 || score.bad_step < totals.first_bad_step)) {
      totals.first_bad_step = score.bad_step;
    }
    score = {};
  }
  scores.Upload();
  return totals;
}

absl::StatusOr<std::optional<double>> Learner::TakeLoss() {
  if (steps_in_scores_ == 0) return std::nullopt;
  ASSIGN_OR_RETURN(const Totals totals, TakeTotals(train_scores_));
  if (!std::isfinite(totals.loss)) {
    return absl::OutOfRangeError(
        absl::StrCat("the loss is NaN or infinite at step ",
                     totals.first_bad_step != 0 ? totals.first_bad_step : steps_,
                     "; try a lower learning rate"));
  }
  return totals.loss / static_cast<double>(std::exchange(steps_in_scores_, 0) * batch_size_);
}

absl::StatusOr<Tally> Learner::Evaluate(const float* weights) {
  FlatView view(layout(), weights, nullptr);
  const int64_t begin = data_.test->size() * rank_ / workers_;
  const int64_t end = data_.test->size() * (rank_ + 1) / workers_;
  for (int64_t first = begin; first < end; first += batch_size_) {
    RETURN_IF_ERROR(RunBatch(
        view, *data_.test, static_cast<int>(std::min<int64_t>(batch_size_, end - first)),
        [&](int row) { return first + row; }, test_scores_, /*backward=*/false));
  }
  ASSIGN_OR_RETURN(const Totals totals, TakeTotals(test_scores_));
  if (!std::isfinite(totals.loss)) {
    return absl::OutOfRangeError(absl::StrCat("the test loss is NaN or infinite at step ", steps_,
                                              "; try a lower learning rate"));
  }
  Tally tally;
  tally.set_examples(end - begin);
  tally.set_correct(totals.correct);
  tally.set_loss_sum(totals.loss);
  return tally;
}

}  // namespace tandem
