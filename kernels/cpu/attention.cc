#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/parallel.h"
#include "kernels/ops/blockwise_attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {
namespace {

// The products are too small for oneDNN, whose set-up takes as long as they do.
HWY_FLATTEN void Multiply(const ops::BatchedGemm& op) {
  const Matrix a{op.a.data, op.a.row_stride, op.a.transposed};
  const Matrix b{op.b.data, op.b.row_stride, op.b.transposed};
  for (int first = 0; first < op.k; first += kDepth) {
    for (int column = 0; column < op.n; column += kPanel) {
      MultiplyPanel(a.From(0, first), b.From(first, column), op.m, std::min(kPanel, op.n - column),
                    std::min(kDepth, op.k - first), op.c.data + column, op.c.row_stride,
                    op.accumulate || first > 0);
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
