#include "worker/data/order.h"

#include <bit>
#include <utility>

#include "kernels/ops/portable.h"

namespace tandem {

// A Feistel network permutes the next power of four. Applying it again until the result is in range
// restricts that to a permutation of the range.
int64_t Permute(int64_t index, int64_t size, uint64_t seed) {
  const int half = (static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < 6; ++round) {
      left = std::exchange(right, left ^ (ops::SubSeed(seed + round, right) & mask));
    }
    value = left << half | right;
  } while (std::cmp_greater_equal(value, size));
  return static_cast<int64_t>(value);
}

int64_t ExampleAt(int64_t position, int64_t size, uint64_t seed) {
  return Permute(position % size, size, ops::SubSeed(seed, position / size));
}

}  // namespace tandem
