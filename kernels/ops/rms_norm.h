// Root-mean-square normalisation of each row of x[rows, width].
#pragma once

#include "kernels/ops/column_sums.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

// y = x * scale * weight, where a row's scale is 1 / sqrt(its mean square + epsilon).
struct RmsNorm {
  ConstTensor x;
  const float* weight;
  Tensor y;
  float* scales;
  int rows;
  int width;
  float epsilon;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(width, x, weight, y); }
};

TANDEM_OP int64_t Items(const RmsNorm& op) { return op.rows; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<RmsNorm, T>& op, int64_t row) {
  using V = Lanes::Value;
  const int64_t at = row * op.width;
  const auto x = [&](int c) TANDEM_INLINE_LAMBDA { return Read<V>(op.Of(op.x) + at + c); };
  const float squares =
      Lanes::Sum(op.width, [&](int c) TANDEM_INLINE_LAMBDA { return x(c) * x(c); });
  const float scale = 1 / sqrtf(squares / static_cast<float>(op.width) + op.epsilon);
  if (Lanes::First() == 0) op.scales[row] = scale;
  ForRow<Lanes>(op.width, [&](int c) TANDEM_INLINE_LAMBDA {
    Write(op.Of(op.y) + at + c, x(c) * scale * Read<V>(op.weight + c));
  });
}

// dx = the input's gradient. With `accumulate` it is added to dx, and otherwise dx may be dy.
struct RmsNormBackward {
  ConstTensor dy;
  ConstTensor x;
  const float* weight;
  const float* scales;
  Tensor dx;
  bool accumulate;
  int rows;
  int width;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(width, dy, x, weight, dx); }
};

TANDEM_OP int64_t Items(const RmsNormBackward& op) { return op.rows; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<RmsNormBackward, T>& op, int64_t row) {
  using V = Lanes::Value;
  const int64_t at = row * op.width;
  const float scale = op.scales[row];
  const auto normal = [&](int c)
                          TANDEM_INLINE_LAMBDA { return Read<V>(op.Of(op.x) + at + c) * scale; };
  const auto dnormal = [&](int c) TANDEM_INLINE_LAMBDA {
    return Read<V>(op.Of(op.dy) + at + c) * Read<V>(op.weight + c);
  };
  const float slope =
      Lanes::Sum(op.width, [&](int c) TANDEM_INLINE_LAMBDA { return dnormal(c) * normal(c); }) /
      static_cast<float>(op.width);
  const auto own = [&](int c)
                       TANDEM_INLINE_LAMBDA { return scale * (dnormal(c) - normal(c) * slope); };
  T* dx = op.Of(op.dx) + at;
  if (op.accumulate) {
    ForRow<Lanes>(op.width,
                  [&](int c) TANDEM_INLINE_LAMBDA { Write(dx + c, Read<V>(dx + c) + own(c)); });
  } else {
    ForRow<Lanes>(op.width, [&](int c) TANDEM_INLINE_LAMBDA { Write(dx + c, own(c)); });
  }
}

// The gradient of the weight.
struct RmsNormGradient {
  static constexpr int kSums = 1;

  ConstTensor dy;
  ConstTensor x;
  const float* scales;
  float* dweight;
  int rows;
  int width;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(width, dy, x); }
  TANDEM_OP ColumnSums sums() const { return {rows, width, dweight}; }
};

template <typename V, typename T>
TANDEM_OP Terms<V> TermsOf(const Typed<RmsNormGradient, T>& op, int64_t row, int64_t c) {
  const int64_t at = row * op.width + c;
  return {Read<V>(op.Of(op.dy) + at) * (Read<V>(op.Of(op.x) + at) * op.scales[row]), {}};
}

}  // namespace tandem::ops
