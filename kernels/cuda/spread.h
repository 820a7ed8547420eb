// Other items for the ops whose own suit a CPU, whose loops run along memory. A GPU wants
// neighbouring threads on neighbouring values. Device code.
#pragma once

#include "kernels/cuda/warp_lanes.h"
#include "kernels/ops/ops.h"

namespace tandem::cuda {

// An item is a value of the result.
struct TransposeByValue {
  ops::Transpose op;
};

TANDEM_OP int64_t Items(const TransposeByValue& by) { return ops::Items(by.op) * by.op.rows; }
TANDEM_OP void Apply(const TransposeByValue& by, int64_t i) {
  const ops::Transpose& op = by.op;
  const int64_t line = i / op.rows;
  op.y.Set(i, op.x[(line / op.columns * op.rows + i % op.rows) * op.columns + line % op.columns]);
}

// An item is a warp's: 32 columns of the ids with one remainder. So the sums need no atomics, and
// keep their order.
template <typename Op>
struct EmbedBackwardByIds {
  Op op;
};

inline constexpr int kIdRemainders = 64;

template <typename Op>
TANDEM_OP int64_t Items(const EmbedBackwardByIds<Op>& by) {
  return int64_t{kIdRemainders} * ops::DivideUp(by.op.width, +ops::kLanes);
}

template <typename T>
__device__ void AddGradientsOfIds(const ops::Typed<ops::EmbedBackward, T>& op, int64_t item) {
  constexpr int kAhead = 8;
  const int64_t c = item / kIdRemainders * ops::kLanes + Warp::Lane();
  const auto remainder = static_cast<int>(item % kIdRemainders);
  const auto id_at = [&](int token) { return token < op.tokens ? op.ids[token] : -1; };
  // The row that is being added to stays in a register until another id comes.
  float* row = nullptr;
  float sum = 0;
  int32_t id = id_at(Warp::Lane());
  for (int first = 0; first < op.tokens; first += ops::kLanes) {
    // A bit for each of the next 32 tokens that is this warp's.
    unsigned own = __ballot_sync(kWholeWarp, id % kIdRemainders == remainder ? 1 : 0);
    id = id_at(first + ops::kLanes + Warp::Lane());
    while (c < op.width && own != 0) {
      int32_t ids[kAhead];
      T gradients[kAhead];
      for (int j = 0; j < kAhead; ++j, own &= own - 1) {
        const int64_t token = first + (own != 0 ? ops::LowestSetBit(own) : 0);
        ids[j] = own != 0 ? op.ids[token] : -1;
        gradients[j] = own != 0 ? op.Of(op.dy)[token * op.width + c] : T{};
      }
      for (int j = 0; j < kAhead; ++j) {
        if (ids[j] < 0) continue;
        if (float* next = op.dtable + int64_t{ids[j]} * op.width + c; next != row) {
          if (row != nullptr) *row = sum;
          row = next;
          sum = *row;
        }
        sum += ops::Widen(gradients[j]);
      }
    }
  }
  if (row != nullptr) *row = sum;
}

// Sums the terms of an op (see kernels/ops/column_sums.h) over each group of `group_rows` rows. An
// item is a V of columns of a group, whose sums go `group_stride` floats after the last group's.
template <typename Op, typename V>
struct SumGroups {
  Op op;
  ops::ColumnSums out;
  int64_t group_rows;
  int64_t group_stride;
};

template <typename Op, typename V>
TANDEM_OP int64_t Items(const SumGroups<Op, V>& by) {
  return ops::DivideUp(by.out.rows, by.group_rows) * (by.out.columns / ops::kSizeOf<V>);
}
template <typename Op, typename V>
TANDEM_OP void Apply(const SumGroups<Op, V>& by, int64_t i) {
  const int64_t group = i * ops::kSizeOf<V> / by.out.columns;
  const int64_t c = i * ops::kSizeOf<V> % by.out.columns;
  const int64_t end = ops::Min((group + 1) * by.group_rows, by.out.rows);
  ops::Terms<V> sums{};
  TANDEM_LOAD_AHEAD
  for (int64_t row = group * by.group_rows; row < end; ++row) {
    const ops::Terms<V> terms = ops::TermsOf<V>(by.op, row, c);
    sums = {sums.first + terms.first, sums.second + terms.second};
  }
  for (int j = 0; j < ops::kSizeOf<V>; ++j) {
    const int64_t at = group * by.group_stride + c + j;
    by.out.first[at] = ops::ElementOf(sums.first, j);
    if constexpr (Op::kSums == 2) by.out.second[at] = ops::ElementOf(sums.second, j);
  }
}

}  // namespace tandem::cuda
