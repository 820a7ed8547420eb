// Layer normalisation of each row of x[rows, width].
#pragma once

#include "kernels/ops/batch_norm.h"

namespace tandem::ops {

// y = normal * weight + bias. It keeps `normal` and each row's 1 / deviation for the backward pass.
struct LayerNorm {
  const float* x;
  const float* weight;
  const float* bias;
  float* y;
  float* normal;
  float* inverse_deviation;
  int rows;
  int width;
};

TANDEM_OP int64_t Items(const LayerNorm& op) { return op.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const LayerNorm& op, int64_t row) {
  const float* x = op.x + row * op.width;
  float* __restrict normal = op.normal + row * op.width;
  float* __restrict y = op.y + row * op.width;
  const auto width = static_cast<float>(op.width);
  const float mean = Lanes::Sum(op.width, [=](int c) { return x[c]; }) / width;
  const float squares = Lanes::Sum(op.width, [=](int c) { return (x[c] - mean) * (x[c] - mean); });
  const float inverse = 1 / sqrtf(squares / width + kNormEpsilon);
  if (Lanes::First() == 0) op.inverse_deviation[row] = inverse;
  for (int c = Lanes::First(); c < op.width; c += Lanes::kStride) {
    normal[c] = (x[c] - mean) * inverse;
    y[c] = normal[c] * op.weight[c] + op.bias[c];
  }
}

// Adds the input's gradient to dx. It multiplies `normal` by dy, so that the sum of its rows is the
// weight's gradient.
struct LayerNormBackward {
  const float* dy;
  const float* weight;
  float* normal;
  const float* inverse_deviation;
  float* dx;
  int rows;
  int width;
};

TANDEM_OP int64_t Items(const LayerNormBackward& op) { return op.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const LayerNormBackward& op, int64_t row) {
  const float* dy = op.dy + row * op.width;
  const float* weight = op.weight;
  float* __restrict normal = op.normal + row * op.width;
  float* __restrict dx = op.dx + row * op.width;
  const auto width = static_cast<float>(op.width);
  const float mean = Lanes::Sum(op.width, [=](int c) { return dy[c] * weight[c]; }) / width;
  const float slope =
      Lanes::Sum(op.width, [=](int c) { return dy[c] * weight[c] * normal[c]; }) / width;
  const float inverse = op.inverse_deviation[row];
  for (int c = Lanes::First(); c < op.width; c += Lanes::kStride) {
    dx[c] += inverse * (dy[c] * weight[c] - mean - normal[c] * slope);
    normal[c] *= dy[c];
  }
}

}  // namespace tandem::ops
