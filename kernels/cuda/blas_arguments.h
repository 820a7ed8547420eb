// Maps a row-major Gemm to the arguments of a column-major BLAS. It names nothing of CUDA's, so the
// mapping is tested on the CPU.
#pragma once

#include <cstdint>

#include "kernels/ops/linear.h"

namespace tandem::cuda {

// `count` products, each `stride` elements after the last in each matrix.
struct BlasArguments {
  struct Input {
    bool transpose;
    // Floats, unless the caller has put a copy in bf16 here.
    const void* data;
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

// A BLAS has one batch stride, so it takes a call for each index of the shorter of the two batches.
inline int Calls(const ops::BatchedGemm& op) { return ops::Min(op.outer, op.inner); }

// A row-major matrix read as column-major is its transpose, and c' = b' * a'.
inline BlasArguments ToBlas(const ops::BatchedGemm& op, int call) {
  const bool by_outer = op.outer <= op.inner;
  const auto first = [=](const auto& x) {
    return by_outer ? MatrixAt(x, call, 0) : MatrixAt(x, 0, call);
  };
  const auto stride = [=](const auto& x) { return by_outer ? x.inner_stride : x.outer_stride; };
  const auto input = [=](const ops::Matrices<const float>& x) {
    return BlasArguments::Input{x.transposed, first(x), x.row_stride, stride(x)};
  };
  return {op.n,
          op.m,
          op.k,
          input(op.b),
          input(op.a),
          first(op.c),
          op.c.row_stride,
          stride(op.c),
          ops::Max(op.outer, op.inner)};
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

// A matrix as cuBLASLt wants it described: as it is stored, before any transposition.
struct Stored {
  int rows;
  int columns;
  int leading;
};

inline Stored StoredA(const BlasArguments& x) {
  return {x.a.transpose ? x.k : x.m, x.a.transpose ? x.m : x.k, x.a.leading};
}
inline Stored StoredB(const BlasArguments& x) {
  return {x.b.transpose ? x.n : x.k, x.b.transpose ? x.k : x.n, x.b.leading};
}
inline Stored StoredC(const BlasArguments& x) { return {x.m, x.n, x.c_leading}; }

// Whether cuBLASLt may add the bias, which runs along c's stored rows, and apply the ReLU. Its
// fused kernels load 16 bytes at a time, and a parameter lies wherever the flat buffer has it.
inline constexpr int kFusedAlignment = 16;
inline bool CanFuse(const BlasArguments& x, const float* bias) {
  const auto aligned = [](const void* data) {
    return reinterpret_cast<uintptr_t>(data) % kFusedAlignment == 0;
  };
  const auto whole = [](int leading) { return leading % 8 == 0; };
  return x.count == 1 && x.n > 1 && aligned(x.a.data) && aligned(x.b.data) && aligned(x.c) &&
         aligned(bias) && whole(x.a.leading) && whole(x.b.leading) && whole(x.c_leading);
}

}  // namespace tandem::cuda
