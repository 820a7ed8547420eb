#include "worker/learner/evaluation.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "worker/learner/loss_tracker.h"
#include "worker/learner/ranking_evaluation.h"
#include "worker/learner/row_feed.h"

namespace tandem {
namespace {

// Scores labelled examples.
class ExampleEvaluation final : public Evaluation {
 public:
  ExampleEvaluation(const Job& job, const JobData& data, Model* model, Arena& arena)
      : model_(model),
        size_(data.test->size()),
        partitioned_(job.data().partitioned()),
        feed_(data.test, data.shape, {RowsAtOnce(job)},
              {RowSource::Use::kTest, model->layout().table().width(), std::max(Staleness(job), 4)},
              arena),
        scores_(data.schema, data.shape, RowsAtOnce(job), arena) {}

  void SetSource(RowSource* source) override { feed_.SetSource(source); }

  void Restart(Turn share) override {
    if (partitioned_) share = Turn();
    feed_.Restart({feed_.feed().sequence().rows, size_ * share.index / share.of,
                   size_ * (share.index + 1) / share.of});
    scores_are_stale_ = true;
  }

  int64_t passes() const override { return feed_.feed().sequence().BatchesInPass(); }

  absl::StatusOr<std::optional<EvalPartial>> Run(ParameterView& view) override {
    if (std::exchange(scores_are_stale_, false))
      RETURN_IF_ERROR(scores_.TakeEvalPartial().status());
    return Test(*model_, view, feed_, scores_, /*with_auc=*/feed_.has_rows());
  }

 private:
  Model* model_;
  int64_t size_;
  bool partitioned_;
  RowFeed feed_;
  LossTracker scores_;
  // The scores may be of a test that was cut short while it waited for rows.
  bool scores_are_stale_ = false;
};

}  // namespace

std::unique_ptr<Evaluation> NewEvaluation(const Job& job, const JobData& data, Model* model,
                                          Arena& arena) {
  if (data.ranking_test == nullptr)
    return std::make_unique<ExampleEvaluation>(job, data, model, arena);
  return std::make_unique<RankingEvaluation>(data.ranking_test, model->layout().table().width(),
                                             job.eval().top(), arena);
}

}  // namespace tandem
