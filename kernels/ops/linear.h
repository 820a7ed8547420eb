// The ops of a linear layer. Matrices are dense and row-major.
#pragma once

#include "kernels/ops/activation.h"
#include "kernels/ops/column_sums.h"

namespace tandem::ops {

enum class Activation : uint8_t {
  kNone,
  kRelu,
  // Writes its input to `preactivation`.
  kGelu,
  // Multiplies by GELU's slope at `preactivation`.
  kGeluBackward,
};

// c[m, n] = activation(a[m, k] * b[k, n] + bias[n] + addend[m, n]). A transposed input is stored
// with its two sizes swapped. Real back ends give the product to a library.
//
// `b` has the type of `a`, or is bf16, as frozen weights are. `c` has the type of `a` or is fp32,
// and the tensors after it have c's.
struct Gemm {
  int m;
  int n;
  int k;
  ConstTensor a;
  bool transpose_a;
  ConstTensor b;
  bool transpose_b;
  Tensor c;
  ConstTensor bias{};
  Activation activation = Activation::kNone;
  Tensor preactivation{};
  // It may be `c`. An op with an addend has no activation.
  ConstTensor addend{};
  // A bias's gradient, beside its weight's: the sums over k of an input that is stored as k rows.
  // An op with either has no bias and no activation.
  float* a_sums = nullptr;
  float* b_sums = nullptr;
};

inline int64_t Items(const Gemm& op) { return int64_t{op.m} * op.n; }
inline void Apply(const Gemm& op, int64_t i) {
  const int64_t row = i / op.n;
  const int64_t column = i % op.n;
  double sum = double{op.bias ? op.bias[column] : 0} + (op.addend ? op.addend[i] : 0);
  double a_sum = 0;
  double b_sum = 0;
  for (int64_t j = 0; j < op.k; ++j) {
    const double a = op.a[op.transpose_a ? j * op.m + row : row * op.k + j];
    const double b = op.b[op.transpose_b ? column * op.k + j : j * op.n + column];
    sum += a * b;
    a_sum += a;
    b_sum += b;
  }
  if (op.a_sums != nullptr) op.a_sums[row] = static_cast<float>(a_sum);
  if (op.b_sums != nullptr) op.b_sums[column] = static_cast<float>(b_sum);
  auto value = static_cast<float>(sum);
  if (op.activation == Activation::kRelu) value = Max(value, 0.0F);
  if (op.activation == Activation::kGeluBackward) value *= GeluSlope(op.preactivation[i]);
  if (op.activation == Activation::kGelu) {
    op.preactivation.Set(i, value);
    value *= GeluGate(value);
  }
  op.c.Set(i, value);
}

// Adds `bias`, which may be absent and of any type, to each row of y[rows, width]; then ReLU if
// asked.
struct AddBias {
  Tensor y;
  ConstTensor bias;
  bool relu;
  int64_t rows;
  int width;
};

TANDEM_OP int64_t Items(const AddBias& op) { return op.rows * op.width; }
TANDEM_OP void Apply(const AddBias& op, int64_t i) {
  const float sum = op.y[i] + (op.bias ? op.bias[i % op.width] : 0);
  op.y.Set(i, op.relu ? Max(sum, 0.0F) : sum);
}

// For a library that cannot do all of a Gemm: its product and addend alone, and those with the
// bias and a ReLU.
inline Gemm BareProduct(const Gemm& op) {
  Gemm part{op.m, op.n, op.k, op.a, op.transpose_a, op.b, op.transpose_b, op.c};
  if (op.activation == Activation::kGelu) part.c = op.preactivation;
  part.addend = op.addend;
  return part;
}

inline Gemm ProductWithBias(const Gemm& op) {
  Gemm part = BareProduct(op);
  part.bias = op.bias;
  if (op.activation == Activation::kRelu) part.activation = op.activation;
  return part;
}

// Calls run() with the ops that complete `op` once its part `done` has run.
template <typename Run>
void FinishGemm(const Gemm& op, const Gemm& done, Run&& run) {
  const int64_t size = int64_t{op.m} * op.n;
  const Activation left = done.activation == op.activation ? Activation::kNone : op.activation;
  const ConstTensor bias = done.bias ? ConstTensor() : op.bias;
  if (bias || left == Activation::kRelu)
    run(AddBias{done.c, bias, left == Activation::kRelu, op.m, op.n});
  if (op.addend && !done.addend) run(Add{op.c, op.addend, size});
  if (left == Activation::kGelu) run(Gelu{op.preactivation, op.c, size});
  if (left == Activation::kGeluBackward) run(GeluBackward{op.c, op.preactivation, size});
  if (op.a_sums != done.a_sums) run(SumRows{op.a, op.k, op.m, op.a_sums});
  if (op.b_sums != done.b_sums) run(SumRows{op.b, op.k, op.n, op.b_sums});
}

// Row r has the entries from offsets[r] to offsets[r + 1].
struct SparseRows {
  int rows;
  int columns;
  const int32_t* offsets;
  const int32_t* indices;
  const float* values;
};

// y[rows, out] = x * weight[out, columns]' + bias, then ReLU if asked.
struct SparseLinear {
  SparseRows x;
  const float* weight;
  const float* bias;
  int out;
  bool relu;
  Tensor y;
};

TANDEM_OP int64_t Items(const SparseLinear& op) { return int64_t{op.x.rows} * op.out; }
TANDEM_OP void Apply(const SparseLinear& op, int64_t i) {
  const int64_t row = i / op.out;
  const float* weight = op.weight + i % op.out * op.x.columns;
  float sum = op.bias[i % op.out];
  for (int e = op.x.offsets[row]; e < op.x.offsets[row + 1]; ++e) {
    sum += op.x.values[e] * weight[op.x.indices[e]];
  }
  op.y.Set(i, op.relu ? Max(sum, 0.0F) : sum);
}

// dweight[out, columns] += dy[rows, out]' * x. An item is one output, so no two write one place.
struct SparseLinearBackward {
  SparseRows x;
  ConstTensor dy;
  int out;
  float* dweight;
};

TANDEM_OP int64_t Items(const SparseLinearBackward& op) { return op.out; }
TANDEM_OP void Apply(const SparseLinearBackward& op, int64_t unit) {
  float* dweight = op.dweight + unit * op.x.columns;
  for (int64_t row = 0; row < op.x.rows; ++row) {
    const float dy = op.dy[row * op.out + unit];
    for (int e = op.x.offsets[row]; e < op.x.offsets[row + 1]; ++e) {
      dweight[op.x.indices[e]] += dy * op.x.values[e];
    }
  }
}

}  // namespace tandem::ops
