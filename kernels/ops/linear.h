// The ops of a linear layer. Matrices are dense and row-major.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

// c[m, n] = a[m, k] * b[k, n] + bias[n], then ReLU if asked. A transposed input is stored with its
// two sizes swapped. Real back ends give the product to a library.
struct Gemm {
  int m;
  int n;
  int k;
  const float* a;
  bool transpose_a;
  const float* b;
  bool transpose_b;
  float* c;
  const float* bias = nullptr;
  bool relu = false;
};

// What follows the product, for element i of c.
TANDEM_OP float Epilogue(const Gemm& op, int64_t i, float product) {
  const float sum = op.bias == nullptr ? product : product + op.bias[i % op.n];
  return op.relu ? Max(sum, 0.0F) : sum;
}

TANDEM_OP int64_t Items(const Gemm& op) { return int64_t{op.m} * op.n; }
TANDEM_OP void Apply(const Gemm& op, int64_t i) {
  const int64_t row = i / op.n;
  const int64_t column = i % op.n;
  double sum = 0;
  for (int64_t j = 0; j < op.k; ++j) {
    sum += double{op.a[op.transpose_a ? j * op.m + row : row * op.k + j]} *
           op.b[op.transpose_b ? column * op.k + j : j * op.n + column];
  }
  op.c[i] = Epilogue(op, i, static_cast<float>(sum));
}

// Zeroes the gradient wherever a ReLU's output was zero.
struct ReluBackward {
  float* gradient;
  const float* output;
  int64_t n;
};

TANDEM_OP int64_t Items(const ReluBackward& op) { return op.n; }
TANDEM_OP void Apply(const ReluBackward& op, int64_t i) {
  const float gradient = op.gradient[i];
  op.gradient[i] = op.output[i] > 0 ? gradient : 0.0F;
}

// sums[columns] = the sum of the rows of values[rows, columns], in ascending order.
struct SumRows {
  const float* values;
  int64_t rows;
  int64_t columns;
  float* sums;
};

TANDEM_OP int64_t Items(const SumRows& op) { return op.columns; }
TANDEM_OP void Apply(const SumRows& op, int64_t column) {
  float sum = 0;
  for (int64_t row = 0; row < op.rows; ++row) sum += op.values[row * op.columns + column];
  op.sums[column] = sum;
}

}  // namespace tandem::ops
