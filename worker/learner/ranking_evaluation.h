// Measures recall and NDCG, by ranking all the unseen items for each user of a test.
#pragma once

#include <memory>

#include "worker/data/clicks.h"
#include "worker/learner/evaluation.h"
#include "worker/learner/item_ranker.h"

namespace tandem {

class RankingEvaluation final : public Evaluation {
 public:
  // See ItemRanker. Until Restart, the share is the whole test.
  RankingEvaluation(std::shared_ptr<const RankingTest> test, int width, int top, Arena& arena);

  void SetSource(RowSource* source) override { ranker_.SetSource(source); }
  void Restart(Turn share) override;
  // A ranking depends on the table alone.
  int64_t passes() const override { return 0; }
  absl::StatusOr<std::optional<EvalPartial>> Run(ParameterView& /*view*/) override { return Run(); }
  absl::StatusOr<std::optional<EvalPartial>> Run();

 private:
  // Of the users of the share who are not yet in `sums_`.
  void StartBatch();
  void Add(const UserRanking& ranking, absl::Span<const int32_t> relevant);

  const std::shared_ptr<const RankingTest> test_;
  const int top_;
  ItemRanker ranker_;
  absl::Span<const int32_t> share_;
  EvalPartial sums_;
};

}  // namespace tandem
