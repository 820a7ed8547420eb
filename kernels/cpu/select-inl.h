// Top-k selection within one block, compiled for each of Highway's targets.

#if defined(TANDEM_KERNELS_CPU_SELECT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TANDEM_KERNELS_CPU_SELECT_INL_H_
#undef TANDEM_KERNELS_CPU_SELECT_INL_H_
#else
#define TANDEM_KERNELS_CPU_SELECT_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/ops/top_k_format.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Arrays of keys are padded with zeros to a multiple of this.
inline constexpr int kKeyStride = 16;
using KeyTag = hn::CappedTag<int32_t, kKeyStride>;

// How many of keys[n] are above `bound`, which is not negative.
HWY_INLINE int CountAbove(const int32_t* keys, int n, int32_t bound) {
  const KeyTag d;
  const auto bounds = hn::Set(d, bound);
  auto count = hn::Zero(d);
  for (int i = 0; i < n; i += static_cast<int>(hn::Lanes(d))) {
    count = hn::Sub(count, hn::VecFromMask(d, hn::Gt(hn::LoadU(d, keys + i), bounds)));
  }
  return hn::ReduceSum(d, count);
}

// A threshold that at least k of keys[n] reach. Bisection goes down to `last_bit`, or until exactly
// k do; with a last bit of 1, fewer than k keys are above it or exactly k reach it.
HWY_INLINE int32_t Bisect(const int32_t* keys, int n, int k, int32_t last_bit) {
  int32_t threshold = 0;
  for (int32_t bit = 1 << 30; bit >= last_bit; bit >>= 1) {
    const int count = CountAbove(keys, n, (threshold | bit) - 1);
    threshold |= count >= k ? bit : 0;
    if (count == k) break;
  }
  return threshold;
}

// A key that at least k values of a full block reach, and usually few more: if k of the maxima of
// disjoint groups reach it, so do k values. `maxima` is scratch space.
HWY_INLINE int32_t LowerBound(const float* values, int k, int32_t* maxima) {
  constexpr int kBlock = ops::TopKFormat::kBlock;
  int groups = 4 * kKeyStride;
  while (groups < 2 * k) groups *= 2;
  if (groups >= kBlock) return 0;
  const KeyTag d;
  const hn::RebindToFloat<KeyTag> df;
  for (int group = 0; group < groups; group += static_cast<int>(hn::Lanes(d))) {
    auto largest = hn::Zero(d);
    for (int i = group; i < kBlock; i += groups) {
      largest = hn::Max(largest, hn::BitCast(d, hn::Abs(hn::LoadU(df, values + i))));
    }
    hn::StoreU(largest, d, maxima + group);
  }
  return Bisect(maxima, groups, k, 1 << 18);
}

// Writes the ascending indices of the k largest magnitudes of values[n]. `indices` has room for a
// block plus kKeyStride.
HWY_INLINE void SelectTopK(const float* values, int n, int k, int32_t* indices) {
  constexpr int kBlock = ops::TopKFormat::kBlock;
  HWY_ALIGN int32_t keys[kBlock + kKeyStride];
  int candidates = 0;
  if (n == kBlock) {
    const KeyTag d;
    const hn::RebindToFloat<KeyTag> df;
    const auto bound = hn::Set(d, LowerBound(values, k, keys) - 1);
    for (int i = 0; i < n; i += static_cast<int>(hn::Lanes(d))) {
      const auto reaches = hn::Gt(hn::BitCast(d, hn::Abs(hn::LoadU(df, values + i))), bound);
      candidates +=
          static_cast<int>(hn::CompressStore(hn::Iota(d, i), reaches, d, indices + candidates));
    }
  } else {
    for (; candidates < n; ++candidates) indices[candidates] = candidates;
  }
  for (int c = 0; c < candidates; ++c) keys[c] = ops::MagnitudeKey(values[indices[c]]);
  std::fill_n(keys + candidates, kKeyStride, 0);

  const int32_t threshold = Bisect(keys, candidates, k, 1);
  int ties = k - CountAbove(keys, candidates, threshold);
  for (int c = 0, kept = 0; c < candidates; ++c) {
    const int tie = static_cast<int>(keys[c] == threshold) & static_cast<int>(ties > 0);
    indices[kept] = indices[c];
    kept += static_cast<int>(keys[c] > threshold) | tie;
    ties -= tie;
  }
}

}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
