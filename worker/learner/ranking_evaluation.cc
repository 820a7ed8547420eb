#include "worker/learner/ranking_evaluation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/status.h"

namespace tandem {
namespace {

// The gain of a relevant item at that place, counted from 0.
double DiscountAt(size_t place) { return 1 / std::log2(static_cast<double>(place) + 2); }

}  // namespace

RankingEvaluation::RankingEvaluation(std::shared_ptr<const RankingTest> test, int width, int top,
                                     Arena& arena)
    : test_(std::move(test)),
      top_(top),
      ranker_(test_->history, width, top, arena),
      share_(test_->users) {
  StartBatch();
}

void RankingEvaluation::Restart(Turn share) {
  const size_t first = test_->users.size() * share.index / share.of;
  const size_t end = test_->users.size() * (share.index + 1) / share.of;
  share_ = absl::MakeSpan(test_->users).subspan(first, end - first);
  sums_.Clear();
  StartBatch();
}

void RankingEvaluation::StartBatch() {
  ranker_.Start(share_.subspan(sums_.examples(), ranker_.most_users()), &test_->relevant);
}

absl::StatusOr<std::optional<EvalPartial>> RankingEvaluation::Run() {
  while (sums_.examples() < std::ssize(share_)) {
    ASSIGN_OR_RETURN(const bool complete, ranker_.Advance());
    if (!complete) return std::nullopt;
    for (const UserRanking& ranking : ranker_.rankings())
      Add(ranking, test_->relevant.Of(share_[sums_.examples()]));
    StartBatch();
  }
  EvalPartial result = std::exchange(sums_, {});
  result.set_top(top_);
  StartBatch();
  return result;
}

void RankingEvaluation::Add(const UserRanking& ranking, absl::Span<const int32_t> relevant) {
  double hits = 0;
  double gain = 0;
  for (size_t place = 0; place < ranking.best.size(); ++place) {
    if (!std::ranges::binary_search(relevant, ranking.best[place].item)) continue;
    ++hits;
    gain += DiscountAt(place);
  }
  double ideal_gain = 0;
  for (size_t place = 0; place < std::min<size_t>(top_, relevant.size()); ++place)
    ideal_gain += DiscountAt(place);
  sums_.set_examples(sums_.examples() + 1);
  sums_.set_loss_sum(sums_.loss_sum() + ranking.loss);
  sums_.set_recall_sum(sums_.recall_sum() + hits / static_cast<double>(relevant.size()));
  sums_.set_ndcg_sum(sums_.ndcg_sum() + gain / ideal_gain);
}

}  // namespace tandem
