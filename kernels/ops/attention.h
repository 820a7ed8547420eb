// Causal attention, in memory that is linear in the context. Real back ends give these two ops to
// cuDNN or to blockwise_attention.h, so the loops here are only the definition.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/ops/pass_state.h"
#include "kernels/ops/tensor.h"

namespace tandem::ops {

// A token's row of the input holds its queries, then its keys, then its values, head by head.
// Each key and value head serves heads / kv_heads neighbouring query heads.
struct AttentionShape {
  int sequences;
  int length;
  int heads;
  int kv_heads;
  int head_size;

  TANDEM_OP int Group() const { return heads / kv_heads; }
  TANDEM_OP int OutputWidth() const { return heads * head_size; }
  TANDEM_OP int InputWidth() const { return (heads + 2 * kv_heads) * head_size; }
  // The columns at which the keys and the values start.
  TANDEM_OP int KeysAt() const { return OutputWidth(); }
  TANDEM_OP int ValuesAt() const { return KeysAt() + kv_heads * head_size; }
  TANDEM_OP float Scale() const { return 1 / sqrtf(static_cast<float>(head_size)); }

  TANDEM_OP int64_t Tokens() const { return int64_t{sequences} * length; }
  // A unit is one key and value head of one sequence. Units do not depend on each other.
  TANDEM_OP int64_t Units() const { return int64_t{sequences} * kv_heads; }
  TANDEM_OP int64_t TokenOf(int64_t unit, int position) const {
    return unit / kv_heads * length + position;
  }
  // The first key that a query sees.
  TANDEM_OP int FirstSeen(const int32_t* positions, int64_t unit, int position) const {
    return positions != nullptr ? position - positions[TokenOf(unit, position)] : 0;
  }
  // The index in [sequences, heads, length] of a query of the unit's head number `member`.
  TANDEM_OP int64_t QueryOf(int64_t unit, int member, int position) const {
    return (unit * Group() + member) * length + position;
  }
};

// y = dropout(softmax(queries * keys' / sqrt(head_size))) * values, over the positions up to each
// token's own. log_sums[sequences, heads, length] gets the logarithm of each softmax's denominator.
struct Attention {
  AttentionShape shape;
  ConstTensor qkv;
  Tensor y;
  float* log_sums;
  DropoutMask dropout{};
  // For sequences that hold several documents: each token's place in its own. A token then sees
  // only that document.
  const int32_t* positions = nullptr;
};

struct AttentionBackward {
  Attention forward;
  ConstTensor dy;
  Tensor dqkv;
};

// One unit of the definition: where its elements lie, and a query's weights.
class AttentionUnit {
 public:
  AttentionUnit(const Attention& op, int64_t unit) : op_(op), s_(op.shape), unit_(unit) {}

  int64_t Query(int member, int position) const { return Row(position, s_.InputWidth(), member); }
  int64_t Output(int member, int position) const { return Row(position, s_.OutputWidth(), member); }
  int64_t Key(int position) const { return Shared(position) + s_.KeysAt(); }
  int64_t Value(int position) const { return Shared(position) + s_.ValuesAt(); }

  double Dot(ConstTensor a, ConstTensor b) const {
    double sum = 0;
    for (int d = 0; d < s_.head_size; ++d) sum += double{a[d]} * b[d];
    return sum;
  }

  // Fills `weights` with the softmax and `kept` with the mask, and returns the log-sum.
  double Softmax(int member, int position, std::vector<double>& weights,
                 std::vector<double>& kept) const {
    weights.resize(position + 1);
    kept.assign(position + 1, 1);
    for (int j = 0; j <= position; ++j) {
      weights[j] = s_.Scale() * Dot(op_.qkv + Query(member, position), op_.qkv + Key(j));
      if (op_.dropout.rate > 0)
        kept[j] = op_.dropout.Factor(op_.dropout.SeedOf(s_.QueryOf(unit_, member, position)), j);
    }
    std::fill_n(weights.begin(), s_.FirstSeen(op_.positions, unit_, position), -INFINITY);
    const double largest = *std::max_element(weights.begin(), weights.end());
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - largest);
    for (double& weight : weights) weight /= sum;
    return largest + std::log(sum);
  }

 private:
  int64_t Token(int position) const { return s_.TokenOf(unit_, position); }
  int64_t Row(int position, int width, int member) const {
    return Token(position) * width + (unit_ % s_.kv_heads * s_.Group() + member) * s_.head_size;
  }
  int64_t Shared(int position) const {
    return Token(position) * s_.InputWidth() + unit_ % s_.kv_heads * s_.head_size;
  }

  const Attention& op_;
  AttentionShape s_;
  int64_t unit_;
};

inline int64_t Items(const Attention& op) { return op.shape.Units(); }
inline void Apply(const Attention& op, int64_t index) {
  const AttentionShape& s = op.shape;
  const AttentionUnit unit(op, index);
  std::vector<double> weights;
  std::vector<double> kept;
  for (int member = 0; member < s.Group(); ++member) {
    for (int i = 0; i < s.length; ++i) {
      op.log_sums[s.QueryOf(index, member, i)] =
          static_cast<float>(unit.Softmax(member, i, weights, kept));
      for (int d = 0; d < s.head_size; ++d) {
        double sum = 0;
        for (int j = 0; j <= i; ++j) sum += weights[j] * kept[j] * op.qkv[unit.Value(j) + d];
        op.y.Set(unit.Output(member, i) + d, static_cast<float>(sum));
      }
    }
  }
}

inline int64_t Items(const AttentionBackward& op) { return Items(op.forward); }
inline void Apply(const AttentionBackward& op, int64_t index) {
  const AttentionShape& s = op.forward.shape;
  const ConstTensor qkv = op.forward.qkv;
  const AttentionUnit unit(op.forward, index);
  std::vector<double> weights;
  std::vector<double> kept;
  std::vector<double> dkeys(int64_t{s.length} * s.head_size);
  std::vector<double> dvalues(dkeys.size());
  for (int member = 0; member < s.Group(); ++member) {
    for (int i = 0; i < s.length; ++i) {
      unit.Softmax(member, i, weights, kept);
      const ConstTensor dy = op.dy + unit.Output(member, i);
      std::vector<double> dweights(i + 1);
      double mean = 0;
      for (int j = 0; j <= i; ++j) {
        dweights[j] = kept[j] * unit.Dot(dy, qkv + unit.Value(j));
        mean += weights[j] * dweights[j];
      }
      for (int d = 0; d < s.head_size; ++d) {
        double dquery = 0;
        for (int j = 0; j <= i; ++j) {
          const double dscore = s.Scale() * weights[j] * (dweights[j] - mean);
          dquery += dscore * qkv[unit.Key(j) + d];
          dkeys[j * s.head_size + d] += dscore * qkv[unit.Query(member, i) + d];
          dvalues[j * s.head_size + d] += weights[j] * kept[j] * dy[d];
        }
        op.dqkv.Set(unit.Query(member, i) + d, static_cast<float>(dquery));
      }
    }
  }
  for (int j = 0; j < s.length; ++j) {
    for (int d = 0; d < s.head_size; ++d) {
      op.dqkv.Set(unit.Key(j) + d, static_cast<float>(dkeys[j * s.head_size + d]));
      op.dqkv.Set(unit.Value(j) + d, static_cast<float>(dvalues[j * s.head_size + d]));
    }
  }
}

}  // namespace tandem::ops
