// Batch normalisation of x[rows, channels], with PyTorch's constants.
//
//   training:     ChannelSums, BatchNormStatistics, BatchNormScale, BatchNormApply
//   evaluation:   BatchNormScale on the running statistics, BatchNormApply
//   backward:     ChannelSums with dy, BatchNormGradients, BatchNormBackward
#pragma once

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
    for (int64_t group = Lanes::First(); group < Groups(); group += Lanes::kStride) {
      total += sums[(2 * group + which) * channels + channel];
    }
    return Lanes::Total(total);
  }
};

// With d = x - centre, sums a and a * d, where a is dy if that is given and otherwise d. A centre
// near the mean keeps the variance from cancelling away.
struct ChannelSums {
  GroupSums out;
  const float* x;
  const float* centre;
  const float* dy = nullptr;

  // Adds the terms of element `at`, which is of channel c.
  TANDEM_OP void Add(int64_t at, int64_t c, float& first, float& second) const {
    const float a = (dy != nullptr ? dy : x)[at] - (dy != nullptr ? 0.0F : 1.0F) * centre[c];
    first += a;
    second += a * (x[at] - centre[c]);
  }
};

TANDEM_OP int64_t Items(const ChannelSums& op) { return op.out.Groups(); }
TANDEM_OP void Apply(const ChannelSums& op, int64_t group) {
  const int channels = op.out.channels;
  float* __restrict first = op.out.sums + 2 * group * channels;
  float* __restrict second = first + channels;
  for (int c = 0; c < channels; ++c) first[c] = second[c] = 0;
  const int64_t end = Min((group + 1) * GroupSums::kRows, op.out.rows) * channels;
  for (int64_t at = group * GroupSums::kRows * channels; at < end; at += channels) {
    for (int c = 0; c < channels; ++c) op.Add(at + c, c, first[c], second[c]);
  }
}

// The batch's mean and variance. The running ones move towards them.
struct BatchNormStatistics {
  GroupSums in;
  const float* centre;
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
  op.mean[c] = static_cast<float>(op.centre[c] + shift);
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

// y = (x - mean) * scale + bias + shortcut, then ReLU if asked. `shortcut` may be null.
struct BatchNormApply {
  const float* x;
  const float* mean;
  const float* scale;
  const float* bias;
  const float* shortcut;
  bool relu;
  float* y;
  int64_t rows;
  int channels;
};

TANDEM_OP int64_t Items(const BatchNormApply& op) { return op.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const BatchNormApply& op, int64_t row) {
  const float* x = op.x + row * op.channels;
  float* __restrict y = op.y + row * op.channels;
  const float floor = op.relu ? 0.0F : -INFINITY;
  const float* shortcut = op.shortcut != nullptr ? op.shortcut + row * op.channels : x;
  const float share = op.shortcut != nullptr ? 1.0F : 0.0F;
  for (int c = Lanes::First(); c < op.channels; c += Lanes::kStride) {
    y[c] = Max((x[c] - op.mean[c]) * op.scale[c] + op.bias[c] + share * shortcut[c], floor);
  }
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
  const float* x;
  const float* dy;
  const float* mean;
  const float* scale;
  const float* dbias;
  const float* slope;
  float* dx;
  int64_t rows;
  int channels;
};

TANDEM_OP int64_t Items(const BatchNormBackward& op) { return op.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const BatchNormBackward& op, int64_t row) {
  const int64_t at = row * op.channels;
  float* __restrict dx = op.dx + at;
  const float share = 1 / static_cast<float>(op.rows);
  for (int c = Lanes::First(); c < op.channels; c += Lanes::kStride) {
    dx[c] = op.scale[c] *
            (op.dy[at + c] - op.dbias[c] * share - (op.x[at + c] - op.mean[c]) * op.slope[c]);
  }
}

}  // namespace tandem::ops
