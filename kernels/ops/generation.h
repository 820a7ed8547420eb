// The ops for writing text, which takes one token or a few at a time.
#pragma once

#include "kernels/ops/attention.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

// y[rows] = matrix[rows, columns] * x[columns] + bias + addend. It reads the matrix once, where it
// lies. Only `matrix` need have the op's type, and `addend` may be `y`.
struct MatrixVector {
  ConstTensor matrix;
  const float* x;
  Tensor y;
  ConstTensor bias;
  ConstTensor addend;
  int rows;
  int columns;

  DType type() const { return matrix.type; }
  bool Vectorizes() const { return AreVectors(columns, matrix, x); }
};

TANDEM_OP int64_t Items(const MatrixVector& op) { return op.rows; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<MatrixVector, T>& op, int64_t row) {
  using V = Lanes::Value;
  const T* weights = op.Of(op.matrix) + row * op.columns;
  const float sum = Lanes::Sum(op.columns, [&](int c) TANDEM_INLINE_LAMBDA {
    return Read<V>(weights + c) * Read<V>(op.x + c);
  });
  if (Lanes::First() == 0)
    op.y.Set(row, sum + (op.bias ? op.bias[row] : 0) + (op.addend ? op.addend[row] : 0));
}

// Attention for the `shape.length` tokens of one sequence that follow its first `past`. A row of
// `cache` holds the keys and then the values of one token, old or new.
struct CachedAttention {
  AttentionShape shape;
  int past;
  ConstTensor queries;
  ConstTensor cache;
  Tensor y;
  // ScratchOfQuery() floats for each head of each new token.
  float* scratch;

  DType type() const { return queries.type; }
  TANDEM_OP int ScratchOfQuery() const { return shape.head_size + past + shape.length; }
};

TANDEM_OP int64_t Items(const CachedAttention& op) {
  return int64_t{op.shape.length} * op.shape.heads;
}
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<CachedAttention, T>& op, int64_t item) {
  const AttentionShape& s = op.shape;
  const int seen = op.past + static_cast<int>(item / s.heads) + 1;
  const int64_t stride = s.InputWidth() - s.KeysAt();
  const T* query = op.Of(op.queries) + item * s.head_size;
  const T* keys = op.Of(op.cache) + item % s.heads / s.Group() * s.head_size;
  const T* values = keys + stride / 2;
  float* sums = op.scratch + item * op.ScratchOfQuery();
  float* weights = sums + s.head_size;
  const float scale = s.Scale();
  for (int j = Lanes::First(); j < seen; j += Lanes::kStride) {
    weights[j] = scale * SerialLanes::Sum(s.head_size, [&](int d) TANDEM_INLINE_LAMBDA {
                   return Widen(query[d]) * Widen(keys[j * stride + d]);
                 });
  }
  const SoftmaxScale softmax = Lanes::Softmax(weights, seen);
  ForRow<Lanes>(seen, [&](int j) TANDEM_INLINE_LAMBDA {
    weights[j] = SoftmaxWeight(weights[j] - softmax.largest) / softmax.sum;
  });
  ForRow<Lanes>(s.head_size, [&](int d) TANDEM_INLINE_LAMBDA { sums[d] = 0; });
  Lanes::Meet();
  for (int j = 0; j < seen; ++j) {
    const float weight = weights[j];
    ForRow<Lanes>(s.head_size, [&](int d) TANDEM_INLINE_LAMBDA {
      sums[d] += weight * Widen(values[j * stride + d]);
    });
  }
  ForRow<Lanes>(s.head_size, [&](int d) TANDEM_INLINE_LAMBDA {
    Write(op.Of(op.y) + item * s.head_size + d, sums[d]);
  });
}

}  // namespace tandem::ops
