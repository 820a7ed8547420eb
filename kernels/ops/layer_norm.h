// Layer normalisation of each row of x[rows, width].
#pragma once

#include "kernels/ops/batch_norm.h"
#include "kernels/ops/column_sums.h"

namespace tandem::ops {

// What the backward pass needs of a row, besides the row itself.
struct RowMoments {
  float mean;
  float inverse_deviation;

  template <typename V>
  TANDEM_OP V Normalize(const V& x) const {
    return (x - mean) * inverse_deviation;
  }
};

// y = the normalised x * weight + bias
struct LayerNorm {
  ConstTensor x;
  const float* weight;
  const float* bias;
  Tensor y;
  RowMoments* moments;
  int rows;
  int width;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(width, x, weight, bias, y); }
};

TANDEM_OP int64_t Items(const LayerNorm& op) { return op.rows; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<LayerNorm, T>& op, int64_t row) {
  using V = Lanes::Value;
  const int64_t at = row * op.width;
  const auto x = [&](int c) TANDEM_INLINE_LAMBDA { return Read<V>(op.Of(op.x) + at + c); };
  const auto width = static_cast<float>(op.width);
  const float mean = Lanes::Sum(op.width, x) / width;
  const float squares = Lanes::Sum(
      op.width, [&](int c) TANDEM_INLINE_LAMBDA { return (x(c) - mean) * (x(c) - mean); });
  const RowMoments moments{mean, 1 / sqrtf(squares / width + kNormEpsilon)};
  if (Lanes::First() == 0) op.moments[row] = moments;
  ForRow<Lanes>(op.width, [&](int c) TANDEM_INLINE_LAMBDA {
    Write(op.Of(op.y) + at + c,
          moments.Normalize(x(c)) * Read<V>(op.weight + c) + Read<V>(op.bias + c));
  });
}

// dx = the input's gradient. With `accumulate` it is added to dx, as a residual connection needs.
struct LayerNormBackward {
  ConstTensor dy;
  ConstTensor x;
  const float* weight;
  const RowMoments* moments;
  Tensor dx;
  bool accumulate;
  int rows;
  int width;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(width, dy, x, weight, dx); }
};

TANDEM_OP int64_t Items(const LayerNormBackward& op) { return op.rows; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<LayerNormBackward, T>& op, int64_t row) {
  using V = Lanes::Value;
  const int64_t at = row * op.width;
  const RowMoments moments = op.moments[row];
  const auto normal = [&](int c) TANDEM_INLINE_LAMBDA {
    return moments.Normalize(Read<V>(op.Of(op.x) + at + c));
  };
  const auto dnormal = [&](int c) TANDEM_INLINE_LAMBDA {
    return Read<V>(op.Of(op.dy) + at + c) * Read<V>(op.weight + c);
  };
  const auto width = static_cast<float>(op.width);
  const float mean = Lanes::Sum(op.width, dnormal) / width;
  const float slope =
      Lanes::Sum(op.width, [&](int c) TANDEM_INLINE_LAMBDA { return dnormal(c) * normal(c); }) /
      width;
  const auto own = [&](int c) TANDEM_INLINE_LAMBDA {
    return moments.inverse_deviation * (dnormal(c) - mean - normal(c) * slope);
  };
  T* dx = op.Of(op.dx) + at;
  if (op.accumulate) {
    ForRow<Lanes>(op.width,
                  [&](int c) TANDEM_INLINE_LAMBDA { Write(dx + c, Read<V>(dx + c) + own(c)); });
  } else {
    ForRow<Lanes>(op.width, [&](int c) TANDEM_INLINE_LAMBDA { Write(dx + c, own(c)); });
  }
}

// The gradients of the weight and the bias.
struct LayerNormGradients {
  static constexpr int kSums = 2;

  ConstTensor dy;
  ConstTensor x;
  const RowMoments* moments;
  float* dweight;
  float* dbias;
  int rows;
  int width;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(width, dy, x); }
  TANDEM_OP ColumnSums sums() const { return {rows, width, dweight, dbias}; }
};

template <typename V, typename T>
TANDEM_OP Terms<V> TermsOf(const Typed<LayerNormGradients, T>& op, int64_t row, int64_t c) {
  const V dy = Read<V>(op.Of(op.dy) + row * op.width + c);
  return {dy * op.moments[row].Normalize(Read<V>(op.Of(op.x) + row * op.width + c)), dy};
}

}  // namespace tandem::ops
