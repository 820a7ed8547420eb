// Maps a row-major Gemm to the arguments of a column-major BLAS. It names nothing of CUDA's, so the
// mapping is tested on the CPU.
#pragma once

#include "kernels/ops/linear.h"

namespace tandem::cuda {

// `count` products, each `stride` elements after the last in each matrix.
struct BlasArguments {
  struct Input {
    bool transpose;
    const float* data;
    int leading;
    int64_t stride;
  };

  int m;
  int n;
  int k;
  Input a;
  Input b;
  float* c;
  int c_leading;
  int64_t c_stride;
  int count;
};

// The inner batch at index `outer`. A row-major matrix read as column-major is its transpose, and
// c' = b' * a'.
inline BlasArguments ToBlas(const ops::BatchedGemm& op, int outer) {
  const auto input = [=](const ops::Matrices<const float>& x) {
    return BlasArguments::Input{x.transposed, MatrixAt(x, outer, 0), x.row_stride, x.inner_stride};
  };
  return {op.n,
          op.m,
          op.k,
          input(op.b),
          input(op.a),
          MatrixAt(op.c, outer, 0),
          op.c.row_stride,
          op.c.inner_stride,
          op.inner};
}

inline BlasArguments ToBlas(const ops::Gemm& op) {
  return ToBlas({1,
                 1,
                 op.m,
                 op.n,
                 op.k,
                 {op.a, 0, 0, op.transpose_a ? op.m : op.k, op.transpose_a},
                 {op.b, 0, 0, op.transpose_b ? op.k : op.n, op.transpose_b},
                 {op.c, 0, 0, op.n}},
                0);
}

}  // namespace tandem::cuda
