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

// One matrix for each index of an outer by inner batch, such as each sequence and attention head.
template <typename T>
struct Matrices {
  T* data;
  int64_t outer_stride;
  int64_t inner_stride;
  // From one stored row to the next.
  int row_stride;
  bool transposed = false;
};

template <typename T>
TANDEM_OP T* MatrixAt(const Matrices<T>& matrices, int64_t outer, int64_t inner) {
  return matrices.data + outer * matrices.outer_stride + inner * matrices.inner_stride;
}

template <typename T>
TANDEM_OP int64_t ElementAt(const Matrices<T>& matrices, int64_t row, int64_t column) {
  return matrices.transposed ? column * matrices.row_stride + row
                             : row * matrices.row_stride + column;
}

// c[m, n] = a[m, k] * b[k, n] for each matrix of the batch. `c` is not transposed.
struct BatchedGemm {
  int outer;
  int inner;
  int m;
  int n;
  int k;
  Matrices<const float> a;
  Matrices<const float> b;
  Matrices<float> c;
};

TANDEM_OP int64_t Items(const BatchedGemm& op) { return int64_t{op.outer} * op.inner * op.m; }
TANDEM_OP void Apply(const BatchedGemm& op, int64_t item) {
  const int64_t row = item % op.m;
  const int64_t inner = item / op.m % op.inner;
  const int64_t outer = item / op.m / op.inner;
  for (int column = 0; column < op.n; ++column) {
    double sum = 0;
    for (int j = 0; j < op.k; ++j) {
      sum += double{MatrixAt(op.a, outer, inner)[ElementAt(op.a, row, j)]} *
             MatrixAt(op.b, outer, inner)[ElementAt(op.b, j, column)];
    }
    MatrixAt(op.c, outer, inner)[ElementAt(op.c, row, column)] = static_cast<float>(sum);
  }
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
  float* y;
};

TANDEM_OP int64_t Items(const SparseLinear& op) { return int64_t{op.x.rows} * op.out; }
TANDEM_OP void Apply(const SparseLinear& op, int64_t i) {
  const int64_t row = i / op.out;
  const float* weight = op.weight + i % op.out * op.x.columns;
  float sum = op.bias[i % op.out];
  for (int e = op.x.offsets[row]; e < op.x.offsets[row + 1]; ++e) {
    sum += op.x.values[e] * weight[op.x.indices[e]];
  }
  op.y[i] = op.relu ? Max(sum, 0.0F) : sum;
}

// dweight[out, columns] += dy[rows, out]' * x. An item is one output, so no two write one place.
struct SparseLinearBackward {
  SparseRows x;
  const float* dy;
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

// sums[columns] = the sum of the rows of values[rows, columns].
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
