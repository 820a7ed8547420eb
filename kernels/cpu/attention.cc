#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/parallel.h"
#include "kernels/ops/blockwise_attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {
namespace {

// The products are too small for oneDNN, whose set-up takes as long as they do. A tile of kRows by
// kPanel results stays in registers, and a panel of the right input in the first-level cache.
constexpr int kRows = 6;
constexpr int kPanel = 2 * kLanes;
constexpr int kDepth = 128;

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

HWY_FLATTEN void Multiply(const ops::BatchedGemm& op) {
  const Matrix a{op.a.data, op.a.row_stride, op.a.transposed};
  const Matrix b{op.b.data, op.b.row_stride, op.b.transposed};
  HWY_ALIGN float panel[kDepth * kPanel];
  for (int first = 0; first < op.k; first += kDepth) {
    const int depth = std::min(kDepth, op.k - first);
    for (int column = 0; column < op.n; column += kPanel) {
      const int columns = std::min(kPanel, op.n - column);
      if (columns < kPanel) std::fill_n(panel, depth * kPanel, 0.0F);
      CopyTile(b, first, column, depth, columns, panel, kPanel);
      const Tile tile{{a.At(0, first), a.row_stride, a.transposed},
                      panel,
                      depth,
                      op.c.data + column,
                      op.c.row_stride,
                      static_cast<size_t>(columns),
                      op.accumulate || first > 0};
      int row = 0;
      // Rows in fours are nearly as fast as in sixes, and much faster than a last pair.
      for (; op.m - row >= kRows && op.m - row != 8; row += kRows) MultiplyRows<kRows>(tile, row);
      for (; op.m - row >= 4; row += 4) MultiplyRows<4>(tile, row);
      for (; row < op.m; ++row) MultiplyRows<1>(tile, row);
    }
  }
}

struct RunStep {
  void operator()(const ops::BatchedGemm& op) const { Multiply(op); }
  // The loop over one unit's positions has no division, which would cost as much as a row's copy.
  template <typename T>
  HWY_FLATTEN HWY_NOINLINE void operator()(const ops::Typed<ops::CopyHeads, T> op) const {
    const ops::AttentionShape& s = op.units.shape;
    T* head = op.Of(op.heads.tensor) + op.heads.OffsetOf(s, static_cast<int>(op.units.first), 0);
    for (ptrdiff_t position = 0; position < s.length; ++position) {
      op.template CopyRow<ops::SerialLanes>(head + position * op.heads.row_width,
                                            op.matrices.data + position * op.matrices.row_stride);
    }
  }
  template <typename Op>
  HWY_FLATTEN HWY_NOINLINE void operator()(const Op op) const {
    for (int64_t i = 0; i < Items(op); ++i) Apply(op, i);
  }
};

using Blockwise = ops::BlockwiseAttention<RunStep>;

template <typename Op>
void RunUnits(const Op& op, const ops::AttentionShape& shape, int threads,
              std::vector<float>& scratch) {
  // Small blocks skip more of the masked scores, and large ones use each panel for longer.
  const int block = shape.length <= 128 ? 32 : 96;
  const int64_t size = Blockwise::ScratchSize(shape, block);
  const int64_t parts = std::min<int64_t>(threads, shape.Units());
  scratch.resize(std::max<size_t>(scratch.size(), parts * size));
  ParallelFor(threads, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t unit = shape.Units() * begin / parts; unit < shape.Units() * end / parts; ++unit)
      Blockwise({shape, unit, 1}, block, &scratch[begin * size], {})(op);
  });
}

void Forward(const ops::Attention& op, int threads, std::vector<float>& scratch) {
  RunUnits(op, op.shape, threads, scratch);
}

void Backward(const ops::AttentionBackward& op, int threads, std::vector<float>& scratch) {
  RunUnits(op, op.forward.shape, threads, scratch);
}

}  // namespace
}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu {

HWY_EXPORT(Forward);
HWY_EXPORT(Backward);

void AttentionRunner::Run(const ops::Attention& op, int threads) {
  HWY_DYNAMIC_DISPATCH(Forward)(op, threads, scratch_);
}

void AttentionRunner::Run(const ops::AttentionBackward& op, int threads) {
  HWY_DYNAMIC_DISPATCH(Backward)(op, threads, scratch_);
}

}  // namespace tandem::cpu
#endif
