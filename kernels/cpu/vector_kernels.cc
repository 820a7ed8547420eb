#include "kernels/cpu/vector_kernels.h"

#include <algorithm>
#include <atomic>

#include "kernels/cpu/parallel.h"

// Highway includes this file again for each instruction set. The arithmetic of kernels/ops is
// inlined into these loops, and so is vectorised for each.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/select-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::HWY_NAMESPACE {
namespace {

// `op` is a copy, so that no store can be thought to change it.
template <typename Op>
HWY_FLATTEN void RunRange(const Op op, int64_t begin, int64_t end) {
#pragma GCC ivdep
  for (int64_t i = begin; i < end; ++i) Apply(op, i);
}

// The op's own sums in their order, but in registers, and with the rows of `dvectors` fetched
// ahead: those are read in no order.
HWY_FLATTEN void RunRange(const ops::InteractBackward op, int64_t begin, int64_t end) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kAhead = 8;
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const int64_t factors = op.in.factors;
  if (factors == 0 || factors % lanes != 0) {
    for (int64_t r = begin; r < end; ++r) Apply(op, r);
    return;
  }
  const int last_use = op.uses.starts[end] - 1;
  for (int64_t r = begin; r < end; ++r) {
    const float* row = op.in.table + r * (1 + factors);
    float* out = op.dtable + r * (1 + factors);
    const float decay = op.decay * static_cast<float>(op.uses.starts[r + 1] - op.uses.starts[r]);
    for (int k = 0; k < factors; k += lanes) {
      const auto own = hn::LoadU(d, row + 1 + k);
      auto sum = hn::Mul(hn::Set(d, decay), own);
      float weight = decay * row[0];
      for (int use = op.uses.starts[r]; use < op.uses.starts[r + 1]; ++use) {
        const int64_t entry = op.uses.entries[use];
        const int64_t example = op.uses.examples[use];
        const auto value = hn::Set(d, op.in.x.values[entry]);
        const float slope = op.in.x.values[entry] * op.dy[example];
        const auto others =
            hn::Sub(hn::LoadU(d, op.sums + example * factors + k), hn::Mul(value, own));
        weight += slope;
        sum = hn::Add(sum, hn::Mul(hn::Set(d, slope), others));
        if (op.dvectors == nullptr) continue;
        __builtin_prefetch(op.dvectors +
                           op.uses.entries[std::min(use + kAhead, last_use)] * factors + k);
        sum = hn::Add(sum, hn::Mul(value, hn::LoadU(d, op.dvectors + entry * factors + k)));
      }
      out[0] = weight;
      hn::StoreU(sum, d, out + 1 + k);
    }
  }
}

void RunRange(const ops::FlagNonFinite op, int64_t begin, int64_t end) {
  if (!(ops::LargestMagnitude(op.values + begin, end - begin) <= ops::kLargestValue)) {
    std::atomic_ref(*op.flag).store(1, std::memory_order_relaxed);
  }
}

// Sums of columns walk memory in order, which leaves each column's own order as it was.
template <ops::SumsColumns Op>
HWY_FLATTEN void RunRange(const Op op, int64_t begin, int64_t end) {
  const ops::ColumnSums sums = op.sums();
  SumRectangle(op, 0, sums.rows, begin, end, sums.first, sums.second);
}

void RunRange(const ops::SumSquares op, int64_t begin, int64_t end) {
  std::fill(op.lanes + begin, op.lanes + end, 0.0F);
  for (int64_t first = 0; first < op.n; first += ops::kNormLanes) {
    const float* values = op.values + first;
    const int64_t last = std::min(end, op.n - first);
    for (int64_t lane = begin; lane < last; ++lane) op.lanes[lane] += values[lane] * values[lane];
  }
}

HWY_FLATTEN void RunRange(const ops::SumDifferences op, int64_t begin, int64_t end) {
  std::fill(op.sums + begin, op.sums + end, 0.0F);
  std::fill(op.squares + begin, op.squares + end, 0.0F);
  for (int64_t first = 0; first < op.n; first += op.lanes) {
    const int64_t last = std::min(end, op.n - first);
    for (int64_t lane = begin; lane < last;) {
      const float sign = ops::SignOfRun(op.position + first + lane);
      const int64_t run_end =
          std::min(last, lane + ops::kValuesPerSign - (first + lane) % ops::kValuesPerSign);
#pragma GCC ivdep
      for (; lane < run_end; ++lane) {
        const float difference = DifferenceAt(op, first + lane);
        op.sums[lane] += sign * difference;
        op.squares[lane] += difference * difference;
      }
    }
  }
}

template <ops::SparseFormat F>
HWY_FLATTEN void RunRange(const ops::EncodeAs<F> op, int64_t begin, int64_t end) {
  int32_t indices[F::kBlock + kKeyStride];
  for (int64_t index = begin; index < end; ++index) {
    const ops::Block block = BlockAt(op.format, op.n, index);
    float* values = op.values + block.first;
    SelectTopK(values, block.size, op.format.Kept(block.size), indices);
    op.format.Pack(values, block.size, indices, op.BlockSeed(index), op.bytes + block.byte_offset);
  }
}

// The fewest items worth a thread. Rows and tiles are heavy items, and so are any op's if it has
// few.
template <typename Op>
int64_t Grain(int64_t items) {
  return items > 8192 && !ops::RunsInLanes<Op> ? 8192 : 16;
}

void Run(const ops::Op& op, int threads) {
  ops::VisitOp(op, [threads]<typename Op>(const Op& specialized) {
    if constexpr (!ops::UsesLibrary<Op>) {
      const int64_t items = Items(specialized);
      ParallelFor(threads, items, Grain<Op>(items),
                  [&](int64_t begin, int64_t end) { RunRange(specialized, begin, end); });
    }
  });
}

template <typename F>
bool AllBlocksValid(const F format, const uint8_t* bytes, int64_t n) {
  int invalid = 0;
  const int64_t blocks = ops::DivideUp<int64_t>(n, F::kBlock);
  for (int64_t index = 0; index < blocks; ++index) {
    const ops::Block block = BlockAt(format, n, index);
    invalid |= format.Valid(bytes + block.byte_offset, block.size) ? 0 : 1;
  }
  return invalid == 0;
}

bool Validate(const ops::Format& format, const uint8_t* bytes, int64_t n) {
  return ops::VisitFormat(format, [=](const auto& f) { return AllBlocksValid(f, bytes, n); });
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace tandem::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu {

HWY_EXPORT(Run);
HWY_EXPORT(Validate);
HWY_EXPORT(TargetName);

void RunVectorized(const ops::Op& op, int threads) { HWY_DYNAMIC_DISPATCH(Run)(op, threads); }

bool IsValidEncoding(const ops::Format& format, const uint8_t* bytes, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(Validate)(format, bytes, n);
}

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace tandem::cpu
#endif
