#include "common/placement/plan.h"

#include <algorithm>

#include "common/layout/layout.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

Plan Dealt(int64_t parameters, int owners) {
  auto plan =
      Parse<Plan>(absl::StrCat("layout { tensors { init_bound: 1 shape: ", parameters, " } }"));
  for (int i = 0; i < owners; ++i) plan.add_owners();
  DealChunks(plan);
  return plan;
}

TEST(DealChunks, CoversTheModelEvenlyWithTheSameCutsForAnyOwners) {
  for (const int64_t parameters : {1L, 4097L, 1333770L, 3'000'000'001L}) {
    for (const int owners : {1, 2, 3, 7}) {
      const Plan plan = Dealt(parameters, owners);
      ASSERT_EQ(plan.chunks_size(), Dealt(parameters, 1).chunks_size());
      std::vector<int64_t> loads(plan.owners_size());
      int64_t end = 0;
      for (const Plan::Chunk& chunk : plan.chunks()) {
        ASSERT_EQ(chunk.offset(), end);
        ASSERT_EQ(chunk.offset() % kChunkAlignment, 0);
        ASSERT_LE(chunk.size(), kLargestChunk);
        end += chunk.size();
        loads.at(chunk.owner()) += chunk.size();
      }
      EXPECT_EQ(end, parameters);
      EXPECT_GT(std::ranges::min(loads), 0);
      EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), plan.chunks(0).size());
    }
  }
}

TEST(Layout, PartsHaveTheValuesAndTheHashOfTheWhole) {
  const Plan plan = Dealt(20000, 1);
  std::vector<float> whole(20000);
  FillFirstValues(plan.layout(), 5, 0, absl::MakeSpan(whole));
  uint64_t hash = 0;
  for (const Plan::Chunk& chunk : plan.chunks()) {
    std::vector<float> part(chunk.size());
    FillFirstValues(plan.layout(), 5, chunk.offset(), absl::MakeSpan(part));
    hash += HashParameters(chunk.offset(), part);
  }
  EXPECT_EQ(hash, HashParameters(0, whole));
  EXPECT_NEAR(std::ranges::min(whole), -1, 0.01);
  EXPECT_NEAR(std::ranges::max(whole), 1, 0.01);
  std::swap_ranges(whole.begin(), whole.begin() + 4096, whole.begin() + 4096);
  EXPECT_NE(hash, HashParameters(0, whole));
}

TEST(PlannedSteps, IsWhicheverComesFirst) {
  const auto steps = [](const std::string& stop) {
    return PlannedSteps(Parse<Job>("workers: 2 batch_size: 10 stop { " + stop + " }"), 101);
  };
  EXPECT_EQ(steps(""), 1000);
  EXPECT_EQ(steps("epochs: 2"), 11);
  EXPECT_EQ(steps("epochs: 2 steps: 7"), 7);
  EXPECT_EQ(steps("seconds: 2"), 0);
}

}  // namespace
}  // namespace tandem
