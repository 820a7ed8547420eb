#include "worker/learner/loss_tracker.h"

#include <cmath>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "common/base/status.h"
#include "worker/data/examples.h"

namespace tandem {

LossTracker::LossTracker(const Schema& schema, DataShape shape, int rows, Arena& arena)
    : device_(&arena.device()),
      regression_(shape.classes == 0),
      loss_unit_(regression_ ? std::pow(SpreadOf(schema.label()), 2) : 1),
      scores_(arena, int64_t{rows} * shape.labels()) {}

void LossTracker::Score(const Outputs& outputs, const Batch& batch, const ops::PassState* pass) {
  const ops::Scoring scoring{outputs.values, outputs.rows, batch.usually_labelled,
                             scores_.device() + outputs.first, pass};
  if (outputs.first == 0) count_ += batch.labelled;
  if (regression_) {
    device_->Run(ops::SquaredError{scoring, batch.targets + outputs.first});
  } else if (outputs.width == 1) {
    device_->Run(ops::LogisticLoss{scoring, batch.labels + outputs.first});
  } else {
    device_->Run(ops::SoftmaxCrossEntropy{scoring, batch.labels + outputs.first, outputs.width});
  }
}

absl::StatusOr<LossTracker::Totals> LossTracker::Take() {
  scores_.Download();
  RETURN_IF_ERROR(scores_.Wait());
  Totals totals{std::exchange(count_, 0)};
  for (ops::RowScore& score : absl::MakeSpan(scores_.host(), scores_.size())) {
    totals.loss += score.loss * loss_unit_;
    totals.correct += score.correct;
    if (score.bad_step != 0 &&
        (totals.first_bad_step == 0 || score.bad_step < totals.first_bad_step)) {
      totals.first_bad_step = score.bad_step;
    }
    score = {};
  }
  scores_.Upload();
  return totals;
}

// Bins of 1/256 of a logit leave an error of about 1e-6.
absl::Status LossTracker::Rank(const Outputs& outputs, const Batch& batch) {
  if (regression_ || outputs.width != 1) return absl::OkStatus();
  std::vector<float> logits(outputs.rows);
  std::vector<int32_t> labels(outputs.rows);
  RETURN_IF_ERROR(
      CopyToHost(*device_, logits.data(), outputs.values.data, logits.size() * sizeof(float)));
  RETURN_IF_ERROR(CopyToHost(*device_, labels.data(), batch.labels + outputs.first,
                             labels.size() * sizeof(int32_t)));
  for (size_t i = 0; i < logits.size(); ++i) {
    const auto bin =
        static_cast<int32_t>(256 * (std::fmin(std::fmax(logits[i], -32.0F), 32.0F) + 32));
    ++(labels[i] == 0 ? *ranks_.mutable_negatives() : *ranks_.mutable_positives())[bin];
  }
  return absl::OkStatus();
}

absl::StatusOr<EvalPartial> LossTracker::TakeEvalPartial() {
  EvalPartial eval_partial = std::exchange(ranks_, {});
  ASSIGN_OR_RETURN(const Totals totals, Take());
  eval_partial.set_examples(totals.count);
  eval_partial.set_correct(totals.correct);
  eval_partial.set_loss_sum(totals.loss);
  return eval_partial;
}

absl::StatusOr<std::optional<EvalPartial>> Test(Model& model, ParameterView& view, RowFeed& feed,
                                                LossTracker& loss_tracker, bool with_auc) {
  const int64_t batches = feed.feed().sequence().BatchesInPass();
  for (int64_t i = batches > 0 ? feed.feed().taken() % batches : 0; i < batches; ++i) {
    ASSIGN_OR_RETURN(const bool ready, feed.Ready());
    if (!ready) return std::nullopt;
    ASSIGN_OR_RETURN(const Batch batch, feed.Next());
    RETURN_IF_ERROR(view.BeginPass());
    Pass pass{loss_tracker.device(), view};
    absl::Status ranked;
    model.Forward(pass, batch.input, [&](const Outputs& outputs) {
      if (with_auc) ranked.Update(loss_tracker.Rank(outputs, batch));
      loss_tracker.Score(outputs, batch);
    });
    RETURN_IF_ERROR(ranked);
  }
  return loss_tracker.TakeEvalPartial();
}

}  // namespace tandem
