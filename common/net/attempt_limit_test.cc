#include "common/net/attempt_limit.h"

#include "gtest/gtest.h"

namespace tandem {
namespace {

TEST(AttemptLimitTest, CountsEachSourceByItselfForAMinute) {
  AttemptLimit limit(2);
  EXPECT_TRUE(limit.Take("a", 100));
  EXPECT_FALSE(limit.IsReached("a", 101));
  EXPECT_TRUE(limit.Take("a", 101));
  EXPECT_FALSE(limit.Take("a", 159));
  EXPECT_TRUE(limit.IsReached("a", 159));
  EXPECT_TRUE(limit.Take("b", 159));
  EXPECT_FALSE(limit.IsReached("a", 160));
}

TEST(AttemptLimitTest, ManySourcesShareOneCount) {
  AttemptLimit limit(2);
  int taken = 0;
  for (int source = 0; source < 20'000; ++source) taken += limit.Take(std::to_string(source), 1);
  EXPECT_EQ(taken, 10'002);
}

}  // namespace
}  // namespace tandem
