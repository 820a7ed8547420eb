// One-dimensional clustering for CASQ, from a sample. Positive and other values are clustered
// apart.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

inline constexpr int kMostClusters = 16;
inline constexpr int kClusterSample = 256;

// Ascending. Cluster c holds the values above bounds[c] and up to bounds[c + 1].
struct Clusters {
  float bounds[kMostClusters + 1];
  float centres[kMostClusters];
};

// How many of values[n] are above `low` and up to `high`.
template <typename Lanes>
TANDEM_OP int CountBetween(const float* values, int n, float low, float high = INFINITY) {
  int count = 0;
  for (int i = Lanes::First(); i < n; i += Lanes::kStride)
    count += static_cast<int>(values[i] > low) & static_cast<int>(values[i] <= high);
  return Lanes::Total(count);
}

// The 95th percentile of the positive values, to about 1%; or 0 if there are none.
template <typename Lanes>
TANDEM_OP float HighPercentile(const float* values, int n) {
  const int above = CountBetween<Lanes>(values, n, 0) / 20;
  uint32_t key = 0;
  for (uint32_t bit = 1U << 30; bit >= 1U << 16; bit >>= 1) {
    if (CountBetween<Lanes>(values, n, FloatOf(key | bit)) > above) key |= bit;
  }
  return FloatOf(key);
}

// Ascending centres for the positive values, by a few rounds of k-means. With `pin`, the last stays
// at the 95th percentile.
template <typename Lanes>
TANDEM_OP void FitCentres(const float* sample, int n, int count, bool pin, float* centres) {
  const float high = HighPercentile<Lanes>(sample, n);
  Lanes::Once([&]() TANDEM_INLINE_LAMBDA {
    for (int c = 0; c < count; ++c)
      centres[c] = high * static_cast<float>(2 * c + 1) / static_cast<float>(2 * count - 1);
  });
  for (int round = 0; count > 1 && round < 3; ++round) {
    float low = 0;
    for (int c = 0; c < count - (pin ? 1 : 0); ++c) {
      const float top = c + 1 < count ? (centres[c] + centres[c + 1]) / 2 : INFINITY;
      const int members = CountBetween<Lanes>(sample, n, low, top);
      const float sum = Lanes::OrderedSum(
          n, [=](int i) { return Masked(sample[i], (sample[i] > low) & (sample[i] <= top)); });
      Lanes::Once([&]() TANDEM_INLINE_LAMBDA {
        if (members > 0) centres[c] = sum / static_cast<float>(members);
      });
      low = Max(low, top);
    }
  }
}

// It negates the sample.
template <typename Lanes>
TANDEM_OP void FitClusters(float* sample, int n, int count, bool pin, Clusters& clusters) {
  const int half = count / 2;
  FitCentres<Lanes>(sample, n, half, pin, clusters.centres + half);
  ForRow<Lanes>(n, [&](int i) TANDEM_INLINE_LAMBDA { sample[i] = -sample[i]; });
  // The bounds are not yet needed, and hold the centres of the negated values meanwhile.
  FitCentres<Lanes>(sample, n, half, pin, clusters.bounds);
  Lanes::Once([&]() TANDEM_INLINE_LAMBDA {
    for (int c = 0; c < half; ++c) clusters.centres[c] = -clusters.bounds[half - 1 - c];
    clusters.bounds[0] = -INFINITY;
    for (int c = 1; c < count; ++c) {
      const float middle = c == half ? 0.0F : (clusters.centres[c - 1] + clusters.centres[c]) / 2;
      clusters.bounds[c] = Max(clusters.bounds[c - 1], middle);
    }
    clusters.bounds[count] = INFINITY;
  });
}

}  // namespace tandem::ops
