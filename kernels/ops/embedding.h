// Embeddings of tokens and of their positions.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// y[tokens, width] = the token's row of `table` + its position's row of `positions`.
struct Embed {
  const int32_t* ids;
  const float* table;
  const float* positions;
  Tensor y;
  int tokens;
  int context;
  int width;

  DType type() const { return y.type; }
  bool Vectorizes() const { return AreVectors(width, table, positions, y); }
};

TANDEM_OP int64_t Items(const Embed& op) { return op.tokens; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Embed, T>& op, int64_t token) {
  using V = Lanes::Value;
  const float* row = op.table + int64_t{op.ids[token]} * op.width;
  const float* position = op.positions + token % op.context * op.width;
  ForRow<Lanes>(op.width, [&](int c) TANDEM_INLINE_LAMBDA {
    Write(op.Of(op.y) + token * op.width + c, Read<V>(row + c) + Read<V>(position + c));
  });
}

// y[tokens, width] = the token's row of `table`, which may have another type.
struct LookUp {
  const int32_t* ids;
  ConstTensor table;
  Tensor y;
  int tokens;
  int width;

  DType type() const { return table.type; }
};

TANDEM_OP int64_t Items(const LookUp& op) { return op.tokens; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<LookUp, T>& op, int64_t token) {
  const T* row = op.Of(op.table) + int64_t{op.ids[token]} * op.width;
  ForRow<Lanes>(op.width,
                [&](int c) TANDEM_INLINE_LAMBDA { op.y.Set(token * op.width + c, Widen(row[c])); });
}

// Adds each token's dy to its row of dtable. An item is a few columns, so no two write one place.
struct EmbedBackward {
  static constexpr int kColumns = 8;

  const int32_t* ids;
  ConstTensor dy;
  float* dtable;
  int tokens;
  int width;

  DType type() const { return dy.type; }
};

TANDEM_OP int64_t Items(const EmbedBackward& op) {
  return DivideUp(op.width, EmbedBackward::kColumns);
}
template <typename T>
TANDEM_OP void Apply(const Typed<EmbedBackward, T>& op, int64_t item) {
  const int64_t first = item * EmbedBackward::kColumns;
  const int64_t end = Min<int64_t>(first + EmbedBackward::kColumns, op.width);
  for (int64_t token = 0; token < op.tokens; ++token) {
    float* row = op.dtable + int64_t{op.ids[token]} * op.width;
    for (int64_t c = first; c < end; ++c) row[c] += Widen(op.Of(op.dy)[token * op.width + c]);
  }
}

}  // namespace tandem::ops
