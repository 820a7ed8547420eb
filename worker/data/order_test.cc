#include "worker/data/order.h"

#include <set>

#include "gtest/gtest.h"

namespace tandem {
namespace {

TEST(ExampleAt, EachEpochHasEveryExampleOnce) {
  for (const int64_t size : {1, 2, 3, 16, 17, 1000}) {
    for (const int64_t epoch : {0, 5}) {
      std::set<int64_t> seen;
      for (int64_t i = 0; i < size; ++i) seen.insert(ExampleAt(epoch * size + i, size, 9));
      EXPECT_EQ(std::ssize(seen), size);
      EXPECT_EQ(*seen.rbegin(), size - 1);
    }
  }
}

TEST(ExampleAt, EpochsAndSeedsAreShuffledApart) {
  int same_epoch = 0;
  int same_seed = 0;
  int rising = 0;
  for (int64_t i = 0; i < 1000; ++i) {
    same_epoch += ExampleAt(i, 1000, 1) == ExampleAt(i + 1000, 1000, 1) ? 1 : 0;
    same_seed += ExampleAt(i, 1000, 1) == ExampleAt(i, 1000, 2) ? 1 : 0;
    rising += ExampleAt(i, 1000, 1) < ExampleAt(i + 1, 1000, 1) ? 1 : 0;
  }
  EXPECT_LT(same_epoch, 8);
  EXPECT_LT(same_seed, 8);
  EXPECT_NEAR(rising, 500, 40);
}

}  // namespace
}  // namespace tandem
