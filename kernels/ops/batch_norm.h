// Batch normalisation of x[rows, channels], with PyTorch's constants.
//
//   training:     ChannelSums, BatchNormStatistics, BatchNormScale, BatchNormApply
//   evaluation:   BatchNormScale on the running statistics, BatchNormApply
//   backward:     ChannelGradientSums, BatchNormGradients, BatchNormBackward
#pragma once

#include "kernels/ops/column_sums.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

inline constexpr float kNormEpsilon = 1e-5F;
inline constexpr float kRunningRate = 0.1F;

// Sums over the rows, kept as sums[groups, 2, channels]. Short groups can be summed in parallel and
// in fp32; they are added up in fp64.
struct GroupSums {
  static constexpr int64_t kRows = 64;

  float* sums;
  int64_t rows;
  int channels;

  TANDEM_OP int64_t Groups() const { return DivideUp(rows, kRows); }
  template <typename Lanes>
  TANDEM_OP double Total(int which, int64_t channel) const {
    double total = 0;
    TANDEM_LOAD_AHEAD
    for (int64_t group = Lanes::First(); group < Groups(); group += Lanes::kStride) {
      total += sums[(2 * group + which) * channels + channel];
    }
    return Lanes::Total(total);
  }
};

// With d = x - its first row, sums d and d * d. A centre near the mean keeps the variance from
// cancelling away.
struct ChannelSums {
  static constexpr int kSums = 2;

  GroupSums groups;
  ConstTensor x;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(groups.channels, x); }
};

template <typename V, typename T>
TANDEM_OP Terms<V> TermsOf(const Typed<ChannelSums, T>& op, int64_t row, int64_t c) {
  const V d = Read<V>(op.Of(op.x) + row * op.groups.channels + c) - Read<V>(op.Of(op.x) + c);
  return {d, d * d};
}

// Sums dy and dy * (x - mean).
struct ChannelGradientSums {
  static constexpr int kSums = 2;

  GroupSums groups;
  ConstTensor x;
  const float* mean;
  ConstTensor dy;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(groups.channels, x, mean, dy); }
};

template <typename V, typename T>
TANDEM_OP Terms<V> TermsOf(const Typed<ChannelGradientSums, T>& op, int64_t row, int64_t c) {
  const int64_t at = row * op.groups.channels + c;
  const V dy = Read<V>(op.Of(op.dy) + at);
  return {dy, dy * (Read<V>(op.Of(op.x) + at) - Read<V>(op.mean + c))};
}

template <typename Op>
concept SumsGroups = requires(const Op op) { op.groups.Groups(); };

template <SumsGroups Op>
TANDEM_OP int64_t Items(const Op& op) {
  return op.groups.Groups();
}
template <SumsGroups Op>
TANDEM_OP void Apply(const Op& op, int64_t group) {
  const GroupSums& out = op.groups;
  float* first = out.sums + 2 * group * out.channels;
  SumRectangle(op, group * GroupSums::kRows, Min((group + 1) * GroupSums::kRows, out.rows), 0,
               out.channels, first, first + out.channels);
}

// The batch's mean and variance. The running ones move towards them.
struct BatchNormStatistics {
  GroupSums in;
  ConstTensor x;
  float* mean;
  float* variance;
  float* running_mean;
  float* running_variance;
};

TANDEM_OP int64_t Items(const BatchNormStatistics& op) { return op.in.channels; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const BatchNormStatistics& op, int64_t c) {
  const auto rows = static_cast<double>(op.in.rows);
  const double shift = op.in.Total<Lanes>(0, c) / rows;
  const double variance = Max(op.in.Total<Lanes>(1, c) / rows - shift * shift, 0.0);
  if (Lanes::First() != 0) return;
  op.mean[c] = static_cast<float>(op.x[c] + shift);
  op.variance[c] = static_cast<float>(variance);
  const auto unbiased = static_cast<float>(variance * rows / Max(rows - 1, 1.0));
  op.running_mean[c] += kRunningRate * (op.mean[c] - op.running_mean[c]);
  op.running_variance[c] += kRunningRate * (unbiased - op.running_variance[c]);
}

// scale = weight / the standard deviation
struct BatchNormScale {
  const float* weight;
  const float* variance;
  float* scale;
  int channels;
};

TANDEM_OP int64_t Items(const BatchNormScale& op) { return op.channels; }
TANDEM_OP void Apply(const BatchNormScale& op, int64_t c) {
  op.scale[c] = op.weight[c] / sqrtf(op.variance[c] + kNormEpsilon);
}

// A row of channels may be too short to fill a warp, so an item is as many rows as fill a tile.
TANDEM_OP int RowsInTile(int channels) { return Max(static_cast<int>(kTile) / channels, 1); }
TANDEM_OP int64_t ImageTiles(int64_t rows, int channels) {
  return DivideUp<int64_t>(rows, RowsInTile(channels));
}

// Calls body(element, channel) for this lane's share of such an item.
template <typename Lanes, typename Body>
TANDEM_OP void ForImageTile(int64_t rows, int channels, int64_t tile, Body&& body) {
  const int64_t first = tile * RowsInTile(channels);
  const auto count = static_cast<int>(Min<int64_t>(RowsInTile(channels), rows - first));
  if constexpr (Lanes::kStride == 1) {
    for (int64_t row = first; row < first + count; ++row)
      ForRow<Lanes>(channels, [&](int c) TANDEM_INLINE_LAMBDA { body(row * channels + c, c); });
  } else {
    ForRow<Lanes>(count * channels, [&](int i) { body(first * channels + i, i % channels); });
  }
}

// y = (x - mean) * scale + bias + shortcut, then ReLU if asked. `shortcut` may be absent.
struct BatchNormApply {
  ConstTensor x;
  const float* mean;
  const float* scale;
  const float* bias;
  ConstTensor shortcut;
  bool relu;
  Tensor y;
  int64_t rows;
  int channels;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(channels, x, mean, scale, bias, shortcut, y); }
};

TANDEM_OP int64_t Items(const BatchNormApply& op) { return ImageTiles(op.rows, op.channels); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<BatchNormApply, T>& op, int64_t tile) {
  using V = Lanes::Value;
  const float floor = op.relu ? 0.0F : -INFINITY;
  const T* shortcut = op.Of(op.shortcut ? op.shortcut : op.x);
  const float share = op.shortcut ? 1.0F : 0.0F;
  ForImageTile<Lanes>(op.rows, op.channels, tile, [&](int64_t at, int c) TANDEM_INLINE_LAMBDA {
    const V y = (Read<V>(op.Of(op.x) + at) - Read<V>(op.mean + c)) * Read<V>(op.scale + c) +
                Read<V>(op.bias + c) + share * Read<V>(shortcut + at);
    Write(op.Of(op.y) + at, Map([=](float value) { return Max(value, floor); }, y));
  });
}

// The parameters' gradients, and `slope`: how much of x - mean to take off each row's dy.
struct BatchNormGradients {
  GroupSums in;
  const float* variance;
  float* dweight;
  float* dbias;
  float* slope;
};

TANDEM_OP int64_t Items(const BatchNormGradients& op) { return op.in.channels; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const BatchNormGradients& op, int64_t c) {
  const double variance = op.variance[c] + kNormEpsilon;
  const double covariance = op.in.Total<Lanes>(1, c);
  const double sum = op.in.Total<Lanes>(0, c);
  if (Lanes::First() != 0) return;
  op.dbias[c] = static_cast<float>(sum);
  op.dweight[c] = static_cast<float>(covariance / sqrt(variance));
  op.slope[c] = static_cast<float>(covariance / variance / static_cast<double>(op.in.rows));
}

struct BatchNormBackward {
  ConstTensor x;
  ConstTensor dy;
  const float* mean;
  const float* scale;
  const float* dbias;
  const float* slope;
  Tensor dx;
  int64_t rows;
  int channels;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(channels, x, dy, mean, scale, dbias, slope, dx); }
};

TANDEM_OP int64_t Items(const BatchNormBackward& op) { return ImageTiles(op.rows, op.channels); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<BatchNormBackward, T>& op, int64_t tile) {
  using V = Lanes::Value;
  const float share = 1 / static_cast<float>(op.rows);
  ForImageTile<Lanes>(op.rows, op.channels, tile, [&](int64_t at, int c) TANDEM_INLINE_LAMBDA {
    const V centred = Read<V>(op.Of(op.x) + at) - Read<V>(op.mean + c);
    Write(op.Of(op.dx) + at,
          Read<V>(op.scale + c) * (Read<V>(op.Of(op.dy) + at) - Read<V>(op.dbias + c) * share -
                                   centred * Read<V>(op.slope + c)));
  });
}

}  // namespace tandem::ops
