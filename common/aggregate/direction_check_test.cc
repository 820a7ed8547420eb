#include "common/aggregate/direction_check.h"

#include <functional>
#include <random>
#include <set>
#include <vector>

#include "tests/support/expect.h"

namespace tandem {
namespace {

// The decision of the last of `rounds`, of 4 steps each, with all who have been named so far. The
// largest usual size has been 1. In each round there is a common direction, and a worker's update
// is `along(rank)` times that, plus noise as large as that direction.
RoundDecision Checked(int workers, const std::function<float(int)>& along, int rounds = 200,
                      float usual_size = 1) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  Plan plan;
  for (int rank = 0; rank < workers; ++rank) plan.add_workers();
  DirectionCheck check(/*batch_size=*/1);
  RoundDecision decision;
  for (int round = 0; round < rounds; ++round) {
    std::vector<float> common(kSketchLanes);
    for (float& value : common) value = normal(random);
    std::map<int, RoundReport> reports;
    for (int rank = 0; rank < workers; ++rank) {
      std::vector<float> update;
      for (const float value : common) update.push_back(along(rank) * value + normal(random));
      reports[rank].set_sketch(Sketch(update));
      reports[rank].set_samples(4);
    }
    decision.clear_opposing();
    decision.set_usual_size(usual_size);
    decision.set_size_limit(30);
    check.Decide(plan, reports, decision);
  }
  return decision;
}

std::set<int> Named(int workers, const std::function<float(int)>& along, int rounds = 200) {
  const RoundDecision decision = Checked(workers, along, rounds);
  return {decision.harmful().begin(), decision.harmful().end()};
}

TEST(DirectionCheck, NamesOnlyAWorkerThatOpposesOthersWhoAgree) {
  const auto one_flipped = [](int rank) { return rank == 1 ? -1.0F : 1.0F; };
  for (const int workers : {3, 4, 8})
    EXPECT_THAT(Named(workers, one_flipped), testing::ElementsAre(1));
  EXPECT_THAT(Named(2, one_flipped), testing::IsEmpty()) << "either of two may be the wrong one";
  EXPECT_THAT(Named(4, [](int rank) { return rank < 2 ? -1.0F : 1.0F; }), testing::IsEmpty());
}

TEST(DirectionCheck, NamesAWorkerSoonerIfItHasNeverAgreed) {
  EXPECT_THAT(Named(
                  4, [](int rank) { return rank == 1 ? -1.0F : 1.0F; }, /*rounds=*/20),
              testing::ElementsAre(1));
  for (const int rounds : {40, 80}) {
    int values = 0;
    const auto flips_after_ten_rounds = [&](int rank) {
      return values++ >= 10 * 4 * kSketchLanes && rank == 1 ? -1.0F : 1.0F;
    };
    EXPECT_EQ(Named(4, flips_after_ten_rounds, rounds).contains(1), rounds == 80);
  }
}

TEST(DirectionCheck, UpdatesThatAreNoiseAreDroppedButThoseThatAreNoisierAreNot) {
  for (const int workers : {3, 4, 8}) {
    const RoundDecision noise = Checked(workers, [](int rank) { return rank == 1 ? 0.0F : 1.0F; });
    EXPECT_THAT(noise.opposing(), testing::ElementsAre(1));
    EXPECT_THAT(noise.harmful(), testing::IsEmpty());
    EXPECT_THAT(Checked(workers, [](int rank) { return rank == 1 ? 0.5F : 1.0F; }).opposing(),
                testing::IsEmpty());
    EXPECT_THAT(Checked(workers, [](int /*rank*/) { return 0.0F; }).opposing(), testing::IsEmpty());
  }
}

TEST(DirectionCheck, ComparesNobodyInAJobThatHasConverged) {
  const RoundDecision decision = Checked(
      3, [](int rank) { return rank == 1 ? -1.0F : 1.0F; }, /*rounds=*/200, /*usual_size=*/0.01F);
  EXPECT_THAT(decision.opposing(), testing::IsEmpty());
  EXPECT_THAT(decision.harmful(), testing::IsEmpty());
}

// Each worker's update is the momentum of a few parameters whose gradients are noise, so cosines
// are often near 1 or -1, and stay so for several rounds.
TEST(DirectionCheck, NamesNobodyWhoDisagreesWithTheOthersByChance) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  Plan plan;
  for (int rank = 0; rank < 3; ++rank) plan.add_workers();
  for (int job = 0; job < 100; ++job) {
    const int period = 1 << job % 5;
    const int parameters = 1 << job % 4;
    DirectionCheck check(/*batch_size=*/1);
    std::vector<float> momenta(3 * parameters);
    for (int round = 0; round < 1000; ++round) {
      std::map<int, RoundReport> reports;
      for (int rank = 0; rank < 3; ++rank) {
        std::vector<float> update(parameters);
        for (int i = 0; i < period * parameters; ++i) {
          float& momentum = momenta[rank * parameters + i % parameters];
          update[i % parameters] += momentum = 0.9F * momentum + normal(random);
        }
        reports[rank].set_sketch(Sketch(update));
        reports[rank].set_samples(period);
      }
      RoundDecision decision;
      check.Decide(plan, reports, decision);
      ASSERT_THAT(decision.harmful(), testing::IsEmpty()) << "job " << job << ", round " << round;
    }
  }
}

}  // namespace
}  // namespace tandem
