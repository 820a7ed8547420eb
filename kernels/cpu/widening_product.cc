#include "kernels/cpu/widening_product.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/widening_product.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {
namespace {

// A tile of results fills three quarters of the vector registers.
constexpr int kTileRows = 6;
constexpr int kVectors = kLanes >= 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int kTileColumns = kVectors * kLanes;
// A block of widened weights stays in the second-level cache, while a tile's rows of activations
// stay in the first and pass over all of its panels.
constexpr int kMostDepth = 768;
constexpr int kBlockColumns = 192;
constexpr int kBlockFloats = kMostDepth * kBlockColumns;

// panel[depth, kTileColumns] = the weights from (first, column) on, with zeros past the last
// column.
HWY_NOINLINE void WidenPanel(const ops::Gemm& op, int first, int depth, int column, float* panel) {
  const int columns = std::min(kTileColumns, op.n - column);
  if (columns < kTileColumns) std::fill_n(panel, depth * kTileColumns, 0.0F);
  if (op.b.type == ops::DType::kFp32) {
    const Matrix b{op.b.As<float>(), op.transpose_b ? op.k : op.n, op.transpose_b};
    return CopyTile(b, first, column, depth, columns, panel, kTileColumns);
  }
  const auto widen = [&](int64_t from, int count, float* HWY_RESTRICT to) HWY_ATTR {
    const ops::Bf16* HWY_RESTRICT weights = op.b.As<ops::Bf16>() + from;
    for (int i = 0; i < count; ++i) to[i] = ops::Widen(weights[i]);
  };
  if (!op.transpose_b) {
    for (int j = 0; j < depth; ++j)
      widen(int64_t{first + j} * op.n + column, columns, panel + j * kTileColumns);
    return;
  }
  constexpr int kAtOnce = 4;
  HWY_ALIGN float lines[kAtOnce * kMostDepth];
  for (int c = 0; c < columns; c += kAtOnce) {
    const int count = std::min(kAtOnce, columns - c);
    for (int i = 0; i < count; ++i)
      widen(int64_t{column + c + i} * op.k + first, depth, lines + i * kMostDepth);
    CopyTile({lines, kMostDepth, true}, 0, 0, depth, count, panel + c, kTileColumns);
  }
}

struct Tile {
  Matrix a;
  const float* panel;
  int depth;
  // Null if nothing is added. Its rows lie as those of `c` do.
  const float* addend;
  float* c;
  ptrdiff_t c_stride;
  int columns;
};

template <int kCount>
HWY_NOINLINE void MultiplyTile(const Tile& tile) {
  const Floats d;
  hn::Vec<Floats> sums[kCount][kVectors];
  HWY_UNROLL(kTileRows)
  for (int r = 0; r < kCount; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::Zero(d);
      __builtin_prefetch((tile.addend != nullptr ? tile.addend : tile.c) + r * tile.c_stride +
                         v * kLanes);
    }
  }
  const ptrdiff_t row_step = tile.a.At(1, 0) - tile.a.data;
  const ptrdiff_t depth_step = tile.a.At(0, 1) - tile.a.data;
  const float* a = tile.a.data;
  const float* const end = tile.panel + tile.depth * kTileColumns;
  for (const float* b = tile.panel; b < end; b += kTileColumns, a += depth_step) {
    hn::Vec<Floats> weights[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::Load(d, b + v * kLanes);
    HWY_UNROLL(kTileRows)
    for (int r = 0; r < kCount; ++r) {
      const auto factor = hn::Set(d, a[r * row_step]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, weights[v], sums[r][v]);
    }
  }
  HWY_UNROLL(kTileRows)
  for (int r = 0; r < kCount; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      const ptrdiff_t at = r * tile.c_stride + v * kLanes;
      const int count = std::max(tile.columns - v * kLanes, 0);
      if (tile.addend != nullptr)
        sums[r][v] = hn::Add(sums[r][v], hn::LoadN(d, tile.addend + at, count));
      hn::StoreN(sums[r][v], d, tile.c + at, count);
    }
  }
}

// The results of some rows and at most kBlockColumns columns. `block` has room for kBlockFloats.
void MultiplyBlock(const ops::Gemm& op, int top, int bottom, int left, int right, float* block) {
  const Matrix a{op.a.As<float>(), op.transpose_a ? op.m : op.k, op.transpose_a};
  const int usual_depth = ops::DivideUp(op.k, ops::DivideUp(op.k, kMostDepth));
  for (int first = 0; first < op.k; first += usual_depth) {
    const int depth = std::min(usual_depth, op.k - first);
    for (int column = left; column < right; column += kTileColumns)
      WidenPanel(op, first, depth, column, block + (column - left) * depth);
    const float* addend = first > 0 ? op.c.As<float>() : op.addend.As<float>();
    for (int row = top; row < bottom;) {
      const int rows = bottom - row >= kTileRows ? kTileRows : bottom - row >= 2 ? 2 : 1;
      for (int column = left; column < right; column += kTileColumns) {
        const ptrdiff_t at = ptrdiff_t{row} * op.n + column;
        const Tile tile{a.From(row, first),
                        block + (column - left) * depth,
                        depth,
                        addend != nullptr ? addend + at : nullptr,
                        op.c.As<float>() + at,
                        op.n,
                        std::min(kTileColumns, right - column)};
        (rows == kTileRows ? MultiplyTile<kTileRows>
         : rows == 2       ? MultiplyTile<2>
                           : MultiplyTile<1>)(tile);
      }
      row += rows;
    }
  }
}

// Threads take equal shares of the tiles, counted down each block of columns in turn.
void Multiply(const ops::Gemm& op, int threads, std::vector<float>& panels) {
  panels.resize(std::max<size_t>(panels.size(), size_t{1} * threads * kBlockFloats + kLanes));
  float* aligned = panels.data() + -reinterpret_cast<uintptr_t>(panels.data()) / 4 % kLanes;
  const int64_t down = ops::DivideUp(op.m, kTileRows);
  const int64_t tiles = down * ops::DivideUp(op.n, kBlockColumns);
  ParallelFor(threads, threads, 1, [&](int64_t begin, int64_t end) {
    const int64_t last = tiles * end / threads;
    for (int64_t tile = tiles * begin / threads; tile < last;) {
      const int64_t count = std::min(down - tile % down, last - tile);
      const int top = static_cast<int>(tile % down) * kTileRows;
      const int left = static_cast<int>(tile / down) * kBlockColumns;
      MultiplyBlock(op, top, std::min(op.m, top + static_cast<int>(count) * kTileRows), left,
                    std::min(op.n, left + kBlockColumns), aligned + begin * kBlockFloats);
      tile += count;
    }
  });
}

}  // namespace
}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu {

HWY_EXPORT(Multiply);

void WideningProduct::Run(const ops::Gemm& op, int threads) {
  HWY_DYNAMIC_DISPATCH(Multiply)(op, threads, panels_);
}

}  // namespace tandem::cpu
#endif
