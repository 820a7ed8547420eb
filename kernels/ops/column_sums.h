// Ops that sum terms over the rows of a matrix, for each column. Such an op gives only its terms,
// and each back end walks them in the order that suits its memory.
#pragma once

#include "kernels/ops/floats.h"

namespace tandem::ops {

// An op has kSums of the two sums.
template <typename V>
struct Terms {
  V first;
  V second;
};

// Where the sums go: first[columns] and second[columns].
struct ColumnSums {
  int64_t rows;
  int64_t columns;
  float* first;
  float* second = nullptr;
};

// An op that sums all its rows has sums(), kSums, and TermsOf<V>(op, row, column).
template <typename Op>
concept SumsColumns = requires(const Op op) { op.sums(); };

// Sums the rows from `begin` to `end`, for the columns from `left` to `right`, in memory's order.
template <typename Op>
TANDEM_OP void SumRectangle(const Op& op, int64_t begin, int64_t end, int64_t left, int64_t right,
                            float* __restrict first, float* __restrict second) {
  for (int64_t c = left; c < right; ++c) {
    first[c] = 0;
    if constexpr (Op::kSums == 2) second[c] = 0;
  }
  for (int64_t row = begin; row < end; ++row) {
#if !defined(__CUDACC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
    for (int64_t c = left; c < right; ++c) {
      const Terms<float> terms = TermsOf<float>(op, row, c);
      first[c] += terms.first;
      if constexpr (Op::kSums == 2) second[c] += terms.second;
    }
  }
}

template <SumsColumns Op>
TANDEM_OP int64_t Items(const Op& op) {
  return op.sums().columns;
}
template <SumsColumns Op>
TANDEM_OP void Apply(const Op& op, int64_t column) {
  SumRectangle(op, 0, op.sums().rows, column, column + 1, op.sums().first, op.sums().second);
}

// out[columns] = the sum of the rows of values[rows, columns].
struct SumRows {
  static constexpr int kSums = 1;

  ConstTensor values;
  int64_t rows;
  int64_t columns;
  float* out;

  DType type() const { return values.type; }
  bool Vectorizes() const { return AreVectors(columns, values); }
  TANDEM_OP ColumnSums sums() const { return {rows, columns, out}; }
};

template <typename V, typename T>
TANDEM_OP Terms<V> TermsOf(const Typed<SumRows, T>& op, int64_t row, int64_t c) {
  return {Read<V>(op.Of(op.values) + row * op.columns + c), {}};
}

}  // namespace tandem::ops
