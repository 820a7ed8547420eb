#include "kernels/cpu/sparse_product.h"

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sparse_product.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {
namespace {

// A row of a panel of the result stays in registers, enough of them to hide a multiply-add's delay.
constexpr int kVectors = 12;
constexpr int kPanel = kVectors * kLanes;
// Each multiply-add loads from the right input, so its block must stay in the first-level cache.
constexpr int kDepth = 24 * 1024 / (kPanel * static_cast<int>(sizeof(float)));
constexpr int kRowsAtOnce = 16;

void Compress(const ops::Gemm& op, SparseProduct::Runs& runs) {
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  const Matrix a{op.a.As<float>(), op.transpose_a ? op.m : op.k, op.transpose_a};
  HWY_ALIGN float tile[kRowsAtOnce * kDepth];
  int32_t* bound = runs.bounds.data();
  int32_t count = 0;
  *bound++ = 0;
  for (int first = 0; first < op.k; first += kDepth) {
    const int depth = std::min(kDepth, op.k - first);
    std::ranges::fill(tile, 0.0F);
    for (int row = 0; row < op.m; row += kRowsAtOnce) {
      const int rows = std::min(kRowsAtOnce, op.m - row);
      CopyTile(a, row, first, rows, depth, tile, kDepth);
      for (int r = 0; r < rows; ++r) {
        for (int j = 0; j < depth; j += kLanes) {
          const auto values = hn::Load(d, &tile[r * kDepth + j]);
          const auto kept = hn::Not(hn::Eq(values, hn::Zero(d)));
          hn::CompressStore(values, kept, d, &runs.values[count]);
          count += static_cast<int32_t>(
              hn::CompressStore(hn::Mul(hn::Iota(di, j), hn::Set(di, kPanel)),
                                hn::RebindMask(di, kept), di, &runs.offsets[count]));
        }
        *bound++ = count;
      }
    }
  }
}

// Computes `vectors` vectors of each row of the result, from `column` on.
template <int kCount = kVectors>
void MultiplyPanel(const ops::Gemm& op, const SparseProduct::Runs& runs, int column, int vectors) {
  if constexpr (kCount > 1) {
    if (vectors < kCount) return MultiplyPanel<kCount - 1>(op, runs, column, vectors);
  }
  constexpr int kWidth = kCount * kLanes;
  const Floats d;
  const Matrix b{op.b.As<float>(), op.transpose_b ? op.k : op.n, op.transpose_b};
  HWY_ALIGN float block[kDepth * kPanel];
  HWY_ALIGN float bias[kPanel] = {};
  if (op.bias) std::copy_n(op.bias.As<float>() + column, kWidth, bias);
  const int32_t* bound = runs.bounds.data();
  const float* values = runs.values.data();
  const int32_t* offsets = runs.offsets.data();
  for (int first = 0; first < op.k; first += kDepth) {
    CopyTile(b, first, column, std::min(kDepth, op.k - first), kWidth, block, kPanel);
    const bool relu = op.activation == ops::Activation::kRelu && first + kDepth >= op.k;
    float* out = op.c.As<float>() + column;
    for (int row = 0; row < op.m; ++row, ++bound, out += op.n) {
      const float* before = first == 0 ? bias : out;
      hn::Vec<Floats> sums[kCount];
#pragma GCC unroll 16
      for (ptrdiff_t v = 0; v < kCount; ++v) sums[v] = hn::LoadU(d, before + v * kLanes);
      for (ptrdiff_t e = bound[0], end = bound[1]; e < end; ++e) {
        const auto value = hn::Set(d, values[e]);
        const float* partner = block + offsets[e];
        // Keeps the address in one register, since an indexed load costs more on some processors.
        asm("" : "+r"(partner));
#pragma GCC unroll 16
        for (ptrdiff_t v = 0; v < kCount; ++v)
          sums[v] = hn::MulAdd(value, hn::Load(d, partner + v * kLanes), sums[v]);
      }
#pragma GCC unroll 16
      for (ptrdiff_t v = 0; v < kCount; ++v)
        hn::StoreU(relu ? hn::IfThenZeroElse(hn::Lt(sums[v], hn::Zero(d)), sums[v]) : sums[v], d,
                   out + v * kLanes);
    }
  }
}

void Multiply(const ops::Gemm& op, SparseProduct::Runs& runs, int threads) {
  const size_t most = static_cast<size_t>(op.m) * op.k + kLanes;
  runs.values.resize(std::max(runs.values.size(), most));
  runs.offsets.resize(runs.values.size());
  runs.bounds.resize(
      std::max(runs.bounds.size(), static_cast<size_t>(op.m) * ops::DivideUp(op.k, kDepth) + 1));
  Compress(op, runs);
  const int vectors = op.n / kLanes;
  const int panels = ops::DivideUp(vectors, kVectors);
  ParallelFor(threads, panels, 1, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const auto from = static_cast<int>(vectors * panel / panels);
      const auto to = static_cast<int>(vectors * (panel + 1) / panels);
      MultiplyPanel(op, runs, from * kLanes, to - from);
    }
  });
}

}  // namespace
}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu {

HWY_EXPORT(Multiply);

bool SparseProduct::Suits(const ops::Gemm& op, int threads) {
  if (op.b.type != ops::DType::kFp32 || op.addend) return false;
  const uint64_t size = static_cast<uint64_t>(op.m) * op.k;
  // Packing `b` must pay for itself, rows must be whole vectors, and threads share out the columns.
  if (op.m < 32 || op.k < 32 || op.n % 16 != 0 || op.n < (threads == 1 ? 128 : 256 * threads) ||
      size > 1 << 22)
    return false;
  // A value that is not skipped costs up to 1.8 times what it does in a dense product.
  constexpr uint32_t kSamples = 256;
  constexpr uint32_t kMostKept = kSamples * 55 / 100;
  uint32_t kept = 0;
  // Steps of the golden ratio fall evenly on any pattern.
  for (uint32_t i = 0; i < kSamples; ++i) {
    const uint32_t fraction = i * 0x9e3779b9U;
    kept += op.a.As<float>()[fraction * size >> 32] != 0 ? 1 : 0;
  }
  return kept <= kMostKept;
}

void SparseProduct::Run(const ops::Gemm& op, int threads) {
  HWY_DYNAMIC_DISPATCH(Multiply)(op, runs_, threads);
}

}  // namespace tandem::cpu
#endif
