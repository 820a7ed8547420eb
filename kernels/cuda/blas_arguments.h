// Maps a row-major Gemm to the arguments of a column-major BLAS. It names nothing of CUDA's, so the
// mapping is tested on the CPU.
#pragma once

#include "kernels/ops/linear.h"

namespace tandem::cuda {

struct BlasArguments {
  bool transpose_a;
  bool transpose_b;
  int m;
  int n;
  int k;
  const float* a;
  int lda;
  const float* b;
  int ldb;
  float* c;
  int ldc;
};

// A row-major matrix read as column-major is its transpose, and c' = b' * a'.
inline BlasArguments ToBlas(const ops::Gemm& op) {
  return {.transpose_a = op.transpose_b,
          .transpose_b = op.transpose_a,
          .m = op.n,
          .n = op.m,
          .k = op.k,
          .a = op.b,
          .lda = op.transpose_b ? op.k : op.n,
          .b = op.a,
          .ldb = op.transpose_a ? op.m : op.k,
          .c = op.c,
          .ldc = op.n};
}

}  // namespace tandem::cuda
