// OrderedGemm on a GPU: a thread block computes a square tile of the result from slabs of the
// inputs in shared memory. Device code.
#pragma once

#include "kernels/ops/ordered_gemm.h"

namespace tandem::cuda {

// An item is a tile.
struct OrderedGemmByTiles {
  // A block has kSide by kSide threads, each with kEach by kEach results.
  static constexpr int kSide = 16;
  static constexpr int kEach = 4;
  static constexpr int kTile = kSide * kEach;
  static constexpr int kDepth = 16;
  static_assert(ops::OrderedGemm::kRun % kDepth == 0);

  // The terms from one j on, of a tile's rows or columns. The padding spreads a transposing copy
  // over the banks.
  using Slab = float[kDepth][kTile + 1];

  ops::OrderedGemm op;
};

TANDEM_OP int64_t Items(const OrderedGemmByTiles& by) {
  return int64_t{ops::DivideUp(by.op.m, +OrderedGemmByTiles::kTile)} *
         ops::DivideUp(by.op.n, +OrderedGemmByTiles::kTile);
}

// slab[j][i] = at(j, i). Neighbouring threads read neighbouring addresses, which lie along j or i.
template <typename At>
__device__ inline void LoadSlab(OrderedGemmByTiles::Slab& slab, bool along_j, At&& at) {
  using By = OrderedGemmByTiles;
  for (int index = static_cast<int>(threadIdx.x); index < By::kDepth * By::kTile;
       index += By::kSide * By::kSide) {
    const int j = along_j ? index % By::kDepth : index / By::kTile;
    const int i = along_j ? index / By::kDepth : index % By::kTile;
    slab[j][i] = at(j, i);
  }
}

__device__ inline void MultiplyTile(const ops::OrderedGemm& op, OrderedGemmByTiles::Slab& left,
                                    OrderedGemmByTiles::Slab& right) {
  using By = OrderedGemmByTiles;
  const int tiles_in_row = ops::DivideUp(op.n, +By::kTile);
  const int top = static_cast<int>(blockIdx.x) / tiles_in_row * By::kTile;
  const int start = static_cast<int>(blockIdx.x) % tiles_in_row * By::kTile;
  if (op.symmetric && top > start) return;
  const int y = static_cast<int>(threadIdx.x) / By::kSide;
  const int x = static_cast<int>(threadIdx.x) % By::kSide;
  constexpr int kResults = By::kEach * By::kEach;
  float sums[kResults] = {};
  float totals[kResults] = {};
  for (int first = 0; first < op.k; first += By::kDepth) {
    const int depth = ops::Min(+By::kDepth, op.k - first);
    LoadSlab(left, !op.transpose_a, [&](int j, int i) {
      return j < depth && top + i < op.m ? op.A(top + i, first + j) : 0.0F;
    });
    LoadSlab(right, op.transpose_b, [&](int j, int i) {
      return j < depth && start + i < op.n ? op.B(first + j, start + i) : 0.0F;
    });
    __syncthreads();
    for (int j = 0; j < depth; ++j) {
#pragma unroll
      for (int r = 0; r < kResults; ++r) {
        sums[r] = fmaf(left[j][y + r / By::kEach * By::kSide],
                       right[j][x + r % By::kEach * By::kSide], sums[r]);
      }
    }
    __syncthreads();
    if ((first + depth) % ops::OrderedGemm::kRun != 0 && first + depth < op.k) continue;
#pragma unroll
    for (int r = 0; r < kResults; ++r) {
      totals[r] = first < ops::OrderedGemm::kRun ? sums[r] : sums[r] + totals[r];
      sums[r] = 0;
    }
  }
#pragma unroll
  for (int r = 0; r < kResults; ++r) {
    const int64_t row = top + y + r / By::kEach * By::kSide;
    const int64_t column = start + x + r % By::kEach * By::kSide;
    if (row >= op.m || column >= op.n || (op.symmetric && row > column)) continue;
    op.c[row * op.n + column] = totals[r];
    if (op.symmetric) op.c[column * op.n + row] = totals[r];
  }
}

}  // namespace tandem::cuda
