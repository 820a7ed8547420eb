#include "worker/scoreboard.h"

#include <cmath>
#include <utility>

#include "absl/types/span.h"
#include "common/base/status.h"
#include "worker/data/examples.h"

namespace tandem {

Scoreboard::Scoreboard(const Schema& schema, DataShape shape, int outputs, int rows, Arena& arena)
    : device_(&arena.device()),
      regression_(shape.classes == 0),
      outputs_(outputs),
      loss_unit_(regression_ ? std::pow(SpreadOf(schema.label()), 2) : 1),
      scores_(arena, int64_t{rows} * shape.labels()) {}

void Scoreboard::Score(float* outputs, const Batch& batch, uint32_t step) {
  const ops::Scoring scoring{outputs, batch.input.rows * batch.input.length, scores_.device(),
                             step};
  count_ += scoring.rows;
  if (regression_) {
    device_->Run(ops::SquaredError{scoring, batch.targets});
  } else if (outputs_ == 1) {
    device_->Run(ops::LogisticLoss{scoring, batch.labels});
  } else {
    device_->Run(ops::SoftmaxCrossEntropy{scoring, batch.labels, outputs_});
  }
}

absl::StatusOr<Scoreboard::Totals> Scoreboard::Take() {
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

absl::StatusOr<Scoreboard::Totals> Test(Model& model, const float* weights, Feed& feed,
                                        Scoreboard& scoreboard) {
  FlatView view(model.layout(), weights);
  for (int64_t i = 0; i < feed.sequence().BatchesInPass(); ++i) {
    ASSIGN_OR_RETURN(const Batch batch, feed.Next());
    Pass pass{scoreboard.device(), view};
    scoreboard.Score(model.Forward(pass, batch.input), batch);
  }
  return scoreboard.Take();
}

}  // namespace tandem
