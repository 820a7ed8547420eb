// The inner loops of an fp32 matrix product, compiled for each of Highway's targets.

#if defined(TANDEM_KERNELS_CPU_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TANDEM_KERNELS_CPU_PRODUCT_INL_H_
#undef TANDEM_KERNELS_CPU_PRODUCT_INL_H_
#else
#define TANDEM_KERNELS_CPU_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "hwy/highway.h"
#include "kernels/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {

// A tile of kRows by kPanel results stays in registers, and a panel of the right input in the
// first-level cache.
inline constexpr int kRows = 6;
inline constexpr int kPanel = 2 * kLanes;
inline constexpr int kDepth = 128;

struct Tile {
  Matrix a;
  // [depth, kPanel]
  const float* panel;
  int depth;
  float* c;
  ptrdiff_t c_stride;
  size_t columns;
  bool accumulate;
};

template <int kCount>
HWY_INLINE void MultiplyRows(const Tile& tile, ptrdiff_t row) {
  const Floats d;
  const size_t right_columns = tile.columns - std::min<size_t>(tile.columns, kLanes);
  float* c = tile.c + row * tile.c_stride;
  hn::Vec<Floats> left[kCount];
  hn::Vec<Floats> right[kCount];
  HWY_UNROLL(kRows)
  for (int r = 0; r < kCount; ++r) left[r] = right[r] = hn::Zero(d);
  const ptrdiff_t row_step = tile.a.At(1, 0) - tile.a.data;
  const ptrdiff_t depth_step = tile.a.At(0, 1) - tile.a.data;
  const float* a = tile.a.At(row, 0);
  for (int j = 0; j < tile.depth; ++j, a += depth_step) {
    const auto b_left = hn::Load(d, tile.panel + j * kPanel);
    const auto b_right = hn::Load(d, tile.panel + j * kPanel + kLanes);
    HWY_UNROLL(kRows)
    for (int r = 0; r < kCount; ++r) {
      const auto factor = hn::Set(d, a[r * row_step]);
      left[r] = hn::MulAdd(factor, b_left, left[r]);
      right[r] = hn::MulAdd(factor, b_right, right[r]);
    }
  }
  const auto write = [&](auto load, auto store) HWY_ATTR {
    HWY_UNROLL(kRows)
    for (int r = 0; r < kCount; ++r) {
      float* to = c + r * tile.c_stride;
      store(tile.accumulate ? hn::Add(left[r], load(to, tile.columns)) : left[r], to, tile.columns);
      to += kLanes;
      store(tile.accumulate ? hn::Add(right[r], load(to, right_columns)) : right[r], to,
            right_columns);
    }
  };
  if (tile.columns == kPanel) {
    write([&](const float* from, size_t) HWY_ATTR { return hn::LoadU(d, from); },
          [&](hn::Vec<Floats> sums, float* to, size_t) HWY_ATTR { hn::StoreU(sums, d, to); });
  } else {
    write([&](const float* from, size_t count) HWY_ATTR { return hn::LoadN(d, from, count); },
          [&](hn::Vec<Floats> sums, float* to, size_t count)
              HWY_ATTR { hn::StoreN(sums, d, to, count); });
  }
}

// c[rows, columns] = a[rows, depth] * b[depth, columns], plus c itself if it is to `accumulate`.
// There are at most kPanel columns and kDepth terms, which are summed in ascending order.
HWY_INLINE void MultiplyPanel(const Matrix& a, const Matrix& b, int rows, int columns, int depth,
                              float* c, ptrdiff_t c_stride, bool accumulate) {
  HWY_ALIGN float panel[kDepth * kPanel];
  if (columns < kPanel) std::fill_n(panel, depth * kPanel, 0.0F);
  CopyTile(b, 0, 0, depth, columns, panel, kPanel);
  const Tile tile{a, panel, depth, c, c_stride, static_cast<size_t>(columns), accumulate};
  int row = 0;
  // Rows in fours are nearly as fast as in sixes, and much faster than a last pair.
  for (; rows - row >= kRows && rows - row != 8; row += kRows) MultiplyRows<kRows>(tile, row);
  for (; rows - row >= 4; row += 4) MultiplyRows<4>(tile, row);
  for (; row < rows; ++row) MultiplyRows<1>(tile, row);
}

}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
