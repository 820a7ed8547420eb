// A matrix product in fp32 whose sums have one order, so that every back end gets the same bits.
// The libraries that run Gemm promise no such thing.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

// c[m, n] = a[m, k] * b[k, n], for dense row-major matrices. An input may be stored transposed.
struct OrderedGemm {
  // Each run of this many terms is summed from 0 by fused multiply-adds, in ascending order, and
  // the runs' sums are then added in their order.
  static constexpr int kRun = 128;

  int m;
  int n;
  int k;
  const float* a;
  bool transpose_a;
  const float* b;
  bool transpose_b;
  float* c;
  // The result is known to be symmetric, so what is below its diagonal is a copy of what is above.
  bool symmetric = false;

  TANDEM_OP float A(int64_t row, int64_t j) const {
    return a[transpose_a ? j * m + row : row * k + j];
  }
  TANDEM_OP float B(int64_t j, int64_t column) const {
    return b[transpose_b ? column * k + j : j * n + column];
  }
};

TANDEM_OP int64_t Items(const OrderedGemm& op) { return int64_t{op.m} * op.n; }
TANDEM_OP void Apply(const OrderedGemm& op, int64_t i) {
  const bool mirrored = op.symmetric && i / op.n > i % op.n;
  const int64_t row = mirrored ? i % op.n : i / op.n;
  const int64_t column = mirrored ? i / op.n : i % op.n;
  float total = 0;
  for (int first = 0; first < op.k; first += OrderedGemm::kRun) {
    float sum = 0;
    for (int j = first; j < Min(first + OrderedGemm::kRun, op.k); ++j)
      sum = fmaf(op.A(row, j), op.B(j, column), sum);
    total = first == 0 ? sum : sum + total;
  }
  op.c[i] = total;
}

}  // namespace tandem::ops
