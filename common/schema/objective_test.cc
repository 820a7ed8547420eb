#include "common/schema/objective.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace tandem {
namespace {

TEST(Objective, TheAucOfSummedTalliesIsTheShareOfPairsInOrder) {
  std::mt19937 random(1);
  std::vector<int> negatives;
  std::vector<int> positives;
  EvalPartial sum;
  for (int i = 0; i < 200; ++i) {
    const bool positive = random() % 3 == 0;
    const int bin = static_cast<int>(random() % 30) + (positive ? 7 : 0);
    (positive ? positives : negatives).push_back(bin);
    EvalPartial one;
    one.set_examples(1);
    (positive ? *one.mutable_positives() : *one.mutable_negatives())[bin] = 1;
    AddEvalPartial(one, sum);
  }
  double in_order = 0;
  for (const int positive : positives) {
    for (const int negative : negatives)
      in_order += positive > negative ? 1 : positive == negative ? 0.5 : 0;
  }
  Schema schema;
  schema.mutable_label()->set_kind(Column::CATEGORY);
  const Objective objective(schema);
  const Metrics metrics = objective.Measure(sum);
  EXPECT_DOUBLE_EQ(metrics.auc(),
                   in_order / static_cast<double>(positives.size() * negatives.size()));
  EXPECT_TRUE(objective.Reached(metrics, 0.6));
  sum.clear_negatives();
  EXPECT_FALSE(objective.Measure(sum).has_auc());
}

}  // namespace
}  // namespace tandem
