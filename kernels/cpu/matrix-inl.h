// Copies tiles out of an fp32 matrix, compiled for each of Highway's targets.

#if defined(TANDEM_KERNELS_CPU_MATRIX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TANDEM_KERNELS_CPU_MATRIX_INL_H_
#undef TANDEM_KERNELS_CPU_MATRIX_INL_H_
#else
#define TANDEM_KERNELS_CPU_MATRIX_INL_H_
#endif

#include <cstddef>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
inline constexpr int kLanes = hn::MaxLanes(Floats());

struct Matrix {
  const float* data;
  // From one stored row to the next.
  int row_stride;
  bool transposed;

  const float* At(ptrdiff_t row, ptrdiff_t column) const {
    return data + (transposed ? column * row_stride + row : row * row_stride + column);
  }
  // The part that starts at that element.
  Matrix From(ptrdiff_t row, ptrdiff_t column) const {
    return {At(row, column), row_stride, transposed};
  }
};

HWY_INLINE void TransposeFour(const float* from, ptrdiff_t from_stride, float* to,
                              ptrdiff_t to_stride) {
  const hn::FixedTag<float, 4> d;
  const auto row = [&](int r) HWY_ATTR { return hn::LoadU(d, from + r * from_stride); };
  const auto low_even = hn::InterleaveLower(d, row(0), row(2));
  const auto low_odd = hn::InterleaveLower(d, row(1), row(3));
  const auto high_even = hn::InterleaveUpper(d, row(0), row(2));
  const auto high_odd = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, to + 3 * to_stride);
}

// to[r * to_stride + c] = the element at (row + r, column + c), for a matrix stored in either
// order.
inline void CopyTile(const Matrix& from, int row, int column, int rows, int columns,
                     float* HWY_RESTRICT to, ptrdiff_t to_stride) {
  const float* HWY_RESTRICT first = from.At(row, column);
  const ptrdiff_t stride = from.row_stride;
  if (!from.transposed) {
    for (ptrdiff_t r = 0; r < rows; ++r) {
      int c = 0;
      for (; c + kLanes <= columns; c += kLanes)
        hn::StoreU(hn::LoadU(Floats(), first + r * stride + c), Floats(), to + r * to_stride + c);
      for (; c < columns; ++c) to[r * to_stride + c] = first[r * stride + c];
    }
    return;
  }
  int c = 0;
  for (; c + 4 <= columns; c += 4) {
    const float* in = first + c * stride;
    ptrdiff_t r = 0;
    for (; r + 4 <= rows; r += 4) TransposeFour(in + r, stride, to + r * to_stride + c, to_stride);
    for (; r < rows; ++r) {
      for (int j = 0; j < 4; ++j) to[r * to_stride + c + j] = in[j * stride + r];
    }
  }
  for (; c < columns; ++c) {
    for (ptrdiff_t r = 0; r < rows; ++r) to[r * to_stride + c] = first[c * stride + r];
  }
}

}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
