#include "common/aggregate/batch_set.h"

#include <bit>
#include <random>

#include "tests/support/expect.h"

namespace tandem {
namespace {

BatchSet SetOfBits(uint32_t bits) {
  BatchSet::Field bounds;
  bool inside = false;
  for (int bit = 0; bit <= 32; ++bit) {
    if ((bit < 32 && (bits >> bit & 1) == 1) == inside) continue;
    inside = !inside;
    bounds.Add(bit);
  }
  return BatchSet::Parse(bounds).value();
}

TEST(BatchSet, AgreesWithTheBitsOfAWord) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const uint32_t a = random() & random();
    const uint32_t b = random() | random();
    EXPECT_EQ(SetOfBits(a) | SetOfBits(b), SetOfBits(a | b));
    EXPECT_EQ(SetOfBits(a) & SetOfBits(b), SetOfBits(a & b));
    EXPECT_EQ(SetOfBits(b) - SetOfBits(a), SetOfBits(b & ~a));
    EXPECT_EQ(SetOfBits(b).size(), std::popcount(b));
    const uint32_t low = b & 0xfff;
    EXPECT_EQ(SetOfBits(b).First(std::popcount(low)), SetOfBits(low));
  }
}

TEST(BatchSet, RunsThatAreOutOfOrderAreRefused) {
  for (const std::vector<int64_t>& bounds :
       {std::vector<int64_t>{1}, {-1, 2}, {2, 2}, {0, 3, 3, 4}, {5, 6, 1, 2}})
    EXPECT_ERROR(BatchSet::Parse({bounds.begin(), bounds.end()}), "not in order");
}

}  // namespace
}  // namespace tandem
