#include "worker/learner/ranking_evaluation.h"

#include <cmath>
#include <deque>
#include <random>
#include <set>

#include "common/schema/objective.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/strict_device.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr int kWidth = 3;
constexpr uint64_t kFirstUserKey = 1 << 20;

// Values are multiples of 1/8, so that scores are exact in any order of sums, and many are equal.
float ValueOf(uint64_t key, int column) {
  return static_cast<float>(ops::SubSeed(key, column) % 17) / 8 - 1;
}

// Has every second pull wait, as a shard would.
class SlowRows final : public RowSource {
 public:
  absl::Status Pull(Use /*use*/, absl::Span<const uint64_t> keys) override {
    pulls_.emplace_back(keys.begin(), keys.end());
    return absl::OkStatus();
  }
  bool Ready(Use /*use*/) override { return !pulls_.empty() && ++calls_ % 2 == 0; }
  void Take(Use /*use*/, float* rows) override {
    for (const uint64_t key : pulls_[0]) {
      for (int column = 0; column < kWidth; ++column) *rows++ = ValueOf(key, column);
    }
    pulls_.pop_front();
  }
  void Forget(Use /*use*/) override { pulls_.clear(); }
  absl::Status Push(const float* /*gradient*/, double /*job_step*/) override {
    return absl::UnimplementedError("a test changes no rows");
  }

 private:
  std::deque<std::vector<uint64_t>> pulls_;
  int calls_ = 0;
};

// Each user has seen about `share` of the items, and would choose about as many and an unknown one.
std::shared_ptr<const RankingTest> RandomTest(int users, int items, double share) {
  const auto history = std::make_shared<ClickHistory>();
  for (int item = 0; item < items; ++item) history->catalogue.Add(item);
  std::mt19937 random(1);
  std::bernoulli_distribution chosen(share);
  std::vector<Click> seen;
  std::vector<Click> relevant;
  for (int user = 0; user < users; ++user) {
    history->users.Add(kFirstUserKey + user);
    relevant.push_back({user, -1});
    for (int item = 0; item < items; ++item) {
      if (chosen(random)) seen.push_back({user, item});
      if (chosen(random)) relevant.push_back({user, item});
    }
  }
  history->seen = ItemsByUser(seen);
  return std::make_shared<RankingTest>(history, relevant);
}

// By the definitions, with a full sort.
Metrics Expected(const RankingTest& test, int top) {
  Metrics sums;
  for (const int32_t user : test.users) {
    const absl::Span<const int32_t> seen_items = test.history->seen.Of(user);
    const std::set<int32_t> seen(seen_items.begin(), seen_items.end());
    const std::set<int32_t> relevant(test.relevant.Of(user).begin(), test.relevant.Of(user).end());
    std::vector<std::pair<double, int32_t>> order;
    double partition = 0;
    double relevant_scores = 0;
    for (int32_t item = 0; item < test.history->catalogue.size(); ++item) {
      if (seen.contains(item)) continue;
      double score = ValueOf(item, 0);
      for (int k = 1; k < kWidth; ++k) score += ValueOf(item, k) * ValueOf(kFirstUserKey + user, k);
      order.emplace_back(-score, item);
      partition += std::exp(score);
      if (relevant.contains(item)) relevant_scores += score;
    }
    std::ranges::sort(order);
    double hits = 0;
    double gain = 0;
    double ideal = 0;
    for (int rank = 1; rank <= top; ++rank) {
      const bool hit = rank <= std::ssize(order) && relevant.contains(order[rank - 1].second);
      hits += hit ? 1 : 0;
      gain += hit ? 1 / std::log2(rank + 1) : 0;
      ideal += rank <= std::ssize(relevant) ? 1 / std::log2(rank + 1) : 0;
    }
    const auto count = static_cast<double>(relevant.size());
    sums.set_recall(sums.recall() + hits / count);
    sums.set_ndcg(sums.ndcg() + gain / ideal);
    sums.set_loss(sums.loss() + (count == 1 ? std::log(test.history->catalogue.size())
                                            : std::log(partition) - relevant_scores / (count - 1)));
  }
  return sums;
}

void ExpectTheDefinitions(Device& device, const std::shared_ptr<const RankingTest>& test, int top,
                          int shares) {
  Arena arena(&device);
  RankingEvaluation evaluation(test, kWidth, top, arena);
  ASSERT_OK(arena.status());
  SlowRows rows;
  evaluation.SetSource(&rows);
  // What a test had begun counts for nothing after a restart.
  ASSERT_FALSE(evaluation.Run().value().has_value());
  ASSERT_FALSE(evaluation.Run().value().has_value());
  const auto finish = [&] {
    std::optional<EvalPartial> part;
    while (!part.has_value()) part = evaluation.Run().value();
    return *part;
  };
  EvalPartial sum;
  for (int share = 0; share < shares; ++share) {
    evaluation.Restart({share, shares});
    const EvalPartial part = finish();
    AddEvalPartial(part, sum);
    if (share == 0) {
      EXPECT_EQ(finish().SerializeAsString(), part.SerializeAsString());
    }
  }
  const Metrics expected = Expected(*test, top);
  EXPECT_EQ(sum.examples(), test->users.size());
  EXPECT_EQ(sum.top(), top);
  EXPECT_GT(expected.recall(), 0);
  EXPECT_NEAR(sum.recall_sum(), expected.recall(), 1e-9);
  EXPECT_NEAR(sum.ndcg_sum(), expected.ndcg(), 1e-9);
  EXPECT_NEAR(sum.loss_sum(), expected.loss(), 1e-5 * expected.loss());
}

TEST(RankingEvaluation, ACatalogueOfSeveralPullsIsRankedWhole) {
  ExpectTheDefinitions(*NewCpuDevice(1), RandomTest(20, 11000, 0.05), 25, 3);
}

TEST(RankingEvaluation, UsersOfSeveralBatchesAllCountOnADeviceWithItsOwnMemory) {
  ExpectTheDefinitions(*NewStrictDevice(), RandomTest(2200, 12, 0.3), 4, 1);
}

TEST(RankingEvaluation, ThereMayBeFewerItemsThanAskedForAndFewerUsersThanWorkers) {
  ExpectTheDefinitions(*NewCpuDevice(1), RandomTest(9, 4, 0.6), 10, 12);
}

}  // namespace
}  // namespace tandem
