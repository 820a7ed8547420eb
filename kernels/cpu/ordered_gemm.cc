#include "kernels/cpu/ordered_gemm.h"

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ordered_gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {
namespace {

// Computes every `step`th panel of columns, from the `first` on.
HWY_FLATTEN void MultiplyPanels(const ops::OrderedGemm& op, int first, int step) {
  static_assert(kDepth == ops::OrderedGemm::kRun);
  const Matrix a{op.a, op.transpose_a ? op.m : op.k, op.transpose_a};
  const Matrix b{op.b, op.transpose_b ? op.k : op.n, op.transpose_b};
  for (int j = 0; j < op.k; j += kDepth) {
    for (int column = first * kPanel; column < op.n; column += step * kPanel) {
      const int columns = std::min(kPanel, op.n - column);
      MultiplyPanel(a.From(0, j), b.From(j, column), op.symmetric ? column + columns : op.m,
                    columns, std::min(kDepth, op.k - j), op.c + column, op.n, j > 0);
    }
  }
  for (int column = first * kPanel; op.symmetric && column < op.n; column += step * kPanel) {
    const int end = std::min(column + kPanel, op.n);
    const ptrdiff_t n = op.n;
    CopyTile({op.c, op.n, /*transposed=*/true}, column, 0, end - column, column, op.c + column * n,
             n);
    for (int row = column; row < end; ++row) {
      for (int left = column; left < row; ++left) op.c[row * n + left] = op.c[left * n + row];
    }
  }
}

void Run(const ops::OrderedGemm& op, int threads) {
  if constexpr (HWY_NATIVE_FMA == 0) {
    // The C library's fused multiply-add is slow, and the only one here.
    ParallelFor(threads, Items(op), 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) Apply(op, i);
    });
  } else {
    // Threads take turns at the panels, since those of a symmetric result grow from left to right.
    const int parts = std::min(threads, ops::DivideUp(op.n, kPanel));
    ParallelFor(parts, parts, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part)
        MultiplyPanels(op, static_cast<int>(part), parts);
    });
  }
}

}  // namespace
}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu {

HWY_EXPORT(Run);

void RunOrderedGemm(const ops::OrderedGemm& op, int threads) {
  HWY_DYNAMIC_DISPATCH(Run)(op, threads);
}

}  // namespace tandem::cpu
#endif
