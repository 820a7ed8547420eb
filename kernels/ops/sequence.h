// Ops on sequences of tokens: embeddings, and attention's softmax.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// y[tokens, width] = the token's row of `table` + its position's row of `positions`.
struct Embed {
  const int32_t* ids;
  const float* table;
  const float* positions;
  float* y;
  int tokens;
  int context;
  int width;
};

TANDEM_OP int64_t Items(const Embed& op) { return op.tokens; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const Embed& op, int64_t token) {
  const float* row = op.table + int64_t{op.ids[token]} * op.width;
  const float* position = op.positions + token % op.context * op.width;
  for (int c = Lanes::First(); c < op.width; c += Lanes::kStride)
    op.y[token * op.width + c] = row[c] + position[c];
}

// Adds each token's dy to its row of dtable. An item is a few columns, so no two write one place.
struct EmbedBackward {
  static constexpr int kColumns = 8;

  const int32_t* ids;
  const float* dy;
  float* dtable;
  int tokens;
  int width;
};

TANDEM_OP int64_t Items(const EmbedBackward& op) {
  return DivideUp(op.width, EmbedBackward::kColumns);
}
TANDEM_OP void Apply(const EmbedBackward& op, int64_t item) {
  const int64_t first = item * EmbedBackward::kColumns;
  const int64_t end = Min<int64_t>(first + EmbedBackward::kColumns, op.width);
  for (int64_t token = 0; token < op.tokens; ++token) {
    float* row = op.dtable + int64_t{op.ids[token]} * op.width;
    for (int64_t c = first; c < end; ++c) row[c] += op.dy[token * op.width + c];
  }
}

// Turns scores[rows, context] into softmax(scale * scores) in place. Row r is position r mod
// context, and gives no weight to later positions.
struct CausalSoftmax {
  float* scores;
  int64_t rows;
  int context;
  float scale;
};

TANDEM_OP int64_t Items(const CausalSoftmax& op) { return op.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const CausalSoftmax& op, int64_t row) {
  float* scores = op.scores + row * op.context;
  const int seen = static_cast<int>(row % op.context) + 1;
  // Whole vectors with a mask are faster than a ragged end.
  const int span = Min(DivideUp(seen, 16) * 16, op.context);
  const float largest = Lanes::Largest(scores, seen);
  for (int j = Lanes::First(); j < span; j += Lanes::kStride) {
    const float weight = Exp(Max((scores[j] - largest) * op.scale, -40.0F));
    scores[j] = j < seen ? weight : 0.0F;
  }
  const float inverse = 1 / Lanes::Sum(span, [=](int j) { return scores[j]; });
  for (int j = Lanes::First(); j < span; j += Lanes::kStride) scores[j] *= inverse;
  for (int j = span + Lanes::First(); j < op.context; j += Lanes::kStride) scores[j] = 0;
}

// Turns the gradient of the weights into that of the scores, in place.
struct CausalSoftmaxBackward {
  float* gradient;
  const float* weights;
  int64_t rows;
  int context;
  float scale;
};

TANDEM_OP int64_t Items(const CausalSoftmaxBackward& op) { return op.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const CausalSoftmaxBackward& op, int64_t row) {
  float* __restrict gradient = op.gradient + row * op.context;
  const float* weights = op.weights + row * op.context;
  const float mean = Lanes::Sum(op.context, [=](int j) { return gradient[j] * weights[j]; });
  for (int j = Lanes::First(); j < op.context; j += Lanes::kStride)
    gradient[j] = op.scale * weights[j] * (gradient[j] - mean);
}

}  // namespace tandem::ops
