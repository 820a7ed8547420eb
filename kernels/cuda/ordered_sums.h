// Sums of a few long columns, each added from its first row to its last, as a CPU adds them. A
// thread for each column would keep too few loads in flight, so all warps of a block load the terms
// of 32 columns, and one warp adds them. Device code.
#pragma once

#include "kernels/cuda/warp_lanes.h"
#include "kernels/ops/ops.h"

namespace tandem::cuda {

// An item is a lane of the op.
struct SquareSums {
  ops::SumSquares op;

  __device__ const float* values() const { return op.values; }
  __device__ int64_t size() const { return op.n; }
  __device__ static float Term(float value) { return value * value; }
  __device__ void Store(int64_t lane, float sum) const { op.lanes[lane] = sum; }
};

TANDEM_OP int64_t Items(const SquareSums& sums) { return ops::Items(sums.op); }

// Adds up parts[groups, sums, columns], the results of SumGroups. An item is one sum of a column.
struct AddGroups {
  const float* parts;
  int64_t groups;
  int sums;
  ops::ColumnSums out;

  __device__ const float* values() const { return parts; }
  __device__ int64_t size() const { return groups * sums * out.columns; }
  __device__ static float Term(float value) { return value; }
  __device__ void Store(int64_t i, float sum) const {
    (i < out.columns ? out.first : out.second)[i % out.columns] = sum;
  }
};

TANDEM_OP int64_t Items(const AddGroups& op) { return op.sums * op.out.columns; }

// The shared memory of a block.
struct TermTile {
  static constexpr int kWarps = 8;
  static constexpr int kRowsOfWarp = 32;
  static constexpr int kRows = kWarps * kRowsOfWarp;

  float terms[kRows][ops::kLanes];
};

// The values are rows of Items(sums) columns, of which the last may be short.
template <typename Sums>
__device__ void SumColumnsOfBlock(const Sums& sums, TermTile& tile) {
  const int64_t columns = Items(sums);
  const int lane = Warp::Lane();
  const int64_t column = int64_t{blockIdx.x} * ops::kLanes + lane;
  const int own_row = static_cast<int>(threadIdx.x) / ops::kLanes * TermTile::kRowsOfWarp;
  const int64_t rows = ops::DivideUp(sums.size(), columns);
  float sum = 0;
  for (int64_t first = 0; first < rows; first += TermTile::kRows) {
    float values[TermTile::kRowsOfWarp];
#pragma unroll
    for (int j = 0; j < TermTile::kRowsOfWarp; ++j) {
      const int64_t at = (first + own_row + j) * columns + column;
      values[j] = at < sums.size() ? sums.values()[at] : 0;
    }
    // The loads run while the first warp adds the previous tile.
    __syncthreads();
#pragma unroll
    for (int j = 0; j < TermTile::kRowsOfWarp; ++j)
      tile.terms[own_row + j][lane] = Sums::Term(values[j]);
    __syncthreads();
    if (own_row > 0) continue;
    const auto count = static_cast<int>(ops::Min<int64_t>(rows - first, +TermTile::kRows));
#pragma unroll 32
    for (int row = 0; row < count; ++row) sum += tile.terms[row][lane];
  }
  if (own_row == 0 && column < columns) sums.Store(column, sum);
}

}  // namespace tandem::cuda
