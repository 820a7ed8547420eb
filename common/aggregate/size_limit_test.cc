#include "common/aggregate/size_limit.h"

#include <vector>

#include "tests/support/expect.h"

namespace tandem {
namespace {

class SizeLimitTest : public testing::Test {
 protected:
  // Decides a round from each worker's size and samples, and returns the limit.
  float LimitAfter(const std::vector<std::pair<float, int>>& updates) {
    std::map<int, RoundReport> reports;
    for (const auto& [size, samples] : updates) {
      RoundReport& report = reports[static_cast<int>(reports.size())];
      report.set_update_size(size);
      report.set_samples(samples);
    }
    limit_.Decide(plan_, reports, decision_);
    return decision_.size_limit();
  }

  Plan plan_ = Parse<Plan>("workers { ticket: 1 } workers { ticket: 2 } workers { ticket: 3 }");
  SizeLimit limit_;
  RoundDecision decision_;
};

TEST_F(SizeLimitTest, TheSmallerOfTwoEqualWorkersSetsTheLimit) {
  EXPECT_EQ(LimitAfter({{1000, 9}, {1, 8}}), 30);
}

TEST_F(SizeLimitTest, OneWorkerWithTinyUpdatesDoesNotSetIt) {
  EXPECT_EQ(LimitAfter({{1e-4, 8}, {2, 8}, {3, 8}}), 60);
}

TEST_F(SizeLimitTest, AFastWorkerThatIsAheadInItsWarmUpSetsIt) {
  EXPECT_EQ(LimitAfter({{50, 400}, {1, 8}, {1, 8}}), 1500);
}

TEST_F(SizeLimitTest, WorkersThatPushNothingInOneRoundStillCount) {
  LimitAfter({{1, 8}, {1, 8}, {1000, 8}});
  EXPECT_EQ(LimitAfter({{0, 0}, {0, 0}, {1000, 8}}), 30);
}

TEST_F(SizeLimitTest, ItRisesWhenAllUpdatesDoAndNeverFalls) {
  EXPECT_EQ(LimitAfter({{0, 8}, {0, 8}}), 0);
  EXPECT_EQ(LimitAfter({{1, 8}, {1, 8}}), 30);
  EXPECT_EQ(LimitAfter({{1000, 8}, {1000, 8}}), 30000);
  EXPECT_EQ(LimitAfter({{2, 8}, {2, 8}}), 30000);
  EXPECT_EQ(decision_.usual_size(), 2);
}

TEST_F(SizeLimitTest, ANewWorkerDoesNotInheritTheWeightOfItsRank) {
  for (int round = 0; round < 50; ++round) LimitAfter({{1, 8}, {1, 800}});
  plan_.mutable_workers(1)->set_ticket(9);
  EXPECT_EQ(LimitAfter({{1, 8}, {1000, 8}}), 30);
}

TEST_F(SizeLimitTest, ANewControllerKeepsTheLimit) {
  limit_.Adopt(Parse<RoundDecision>("size_limit: 900"));
  EXPECT_EQ(LimitAfter({{1, 8}, {1, 8}}), 900);
}

}  // namespace
}  // namespace tandem
