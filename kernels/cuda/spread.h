// Other items for the ops whose own suit a CPU, whose loops run along memory. A GPU wants
// neighbouring threads on neighbouring values.
#pragma once

#include "kernels/ops/ops.h"

namespace tandem::cuda {

// The sum of term(0) to term(n - 1), in that order. Few threads run this, so each keeps many loads
// in flight.
template <typename Term>
TANDEM_OP float SumAhead(int64_t n, Term&& term) {
  constexpr int kAhead = 32;
  float sum = 0;
  for (int64_t first = 0; first < n; first += kAhead) {
    float terms[kAhead];
    for (int j = 0; j < kAhead; ++j) terms[j] = first + j < n ? term(first + j) : 0;
    for (const float value : terms) sum += value;
  }
  return sum;
}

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

// An item is one column of the ids with one remainder, so the sums need no atomics and keep their
// order.
struct EmbedBackwardByIds {
  static constexpr int kRemainders = 64;
  static constexpr int kAhead = 8;

  ops::EmbedBackward op;
};

TANDEM_OP int64_t Items(const EmbedBackwardByIds& by) {
  return int64_t{EmbedBackwardByIds::kRemainders} * by.op.width;
}
TANDEM_OP void Apply(const EmbedBackwardByIds& by, int64_t i) {
  const ops::EmbedBackward& op = by.op;
  const int64_t c = i % op.width;
  const int64_t remainder = i / op.width;
  // The row that is being added to stays in a register until another id comes.
  float* row = nullptr;
  float sum = 0;
  for (int64_t first = 0; first < op.tokens; first += EmbedBackwardByIds::kAhead) {
    int32_t ids[EmbedBackwardByIds::kAhead];
    float gradients[EmbedBackwardByIds::kAhead];
    for (int j = 0; j < EmbedBackwardByIds::kAhead; ++j) {
      ids[j] = first + j < op.tokens ? op.ids[first + j] : -1;
      if (ids[j] % EmbedBackwardByIds::kRemainders != remainder) ids[j] = -1;
      gradients[j] = ids[j] < 0 ? 0 : op.dy[(first + j) * op.width + c];
    }
    for (int j = 0; j < EmbedBackwardByIds::kAhead; ++j) {
      if (ids[j] < 0) continue;
      if (float* next = op.dtable + int64_t{ids[j]} * op.width + c; next != row) {
        if (row != nullptr) *row = sum;
        row = next;
        sum = *row;
      }
      sum += gradients[j];
    }
  }
  if (row != nullptr) *row = sum;
}

// The same items. The order of the sums allows no more of them.
struct SumSquaresAhead {
  ops::SumSquares op;
};

TANDEM_OP int64_t Items(const SumSquaresAhead& by) { return ops::Items(by.op); }
TANDEM_OP void Apply(const SumSquaresAhead& by, int64_t lane) {
  const float* values = by.op.values + lane;
  by.op.lanes[lane] = SumAhead(ops::DivideUp(by.op.n - lane, +ops::kNormLanes), [=](int64_t i) {
    return values[i * ops::kNormLanes] * values[i * ops::kNormLanes];
  });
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

// Adds up parts[groups, sums, columns], the results of SumGroups. An item is one sum of a column.
struct AddGroups {
  const float* parts;
  int64_t groups;
  int sums;
  ops::ColumnSums out;
};

TANDEM_OP int64_t Items(const AddGroups& op) { return op.sums * op.out.columns; }
TANDEM_OP void Apply(const AddGroups& op, int64_t i) {
  const float sum =
      SumAhead(op.groups, [&](int64_t group) { return op.parts[group * Items(op) + i]; });
  (i < op.out.columns ? op.out.first : op.out.second)[i % op.out.columns] = sum;
}

}  // namespace tandem::cuda
