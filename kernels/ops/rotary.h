// Rotary positions. As in Hugging Face's models, element i of a head turns with element
// i + head_size / 2.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// See ModelConfig.Llama.RopeScaling. A `factor` of 1 leaves all frequencies as they are.
struct RotaryFrequencies {
  int head_size;
  float theta;
  float factor = 1;
  float low_turns = 1;
  float high_turns = 4;
  float original_context = 1;

  // In radians for each position. Each step is rounded to fp32, as it was when the pretrained
  // models were trained.
  TANDEM_OP float Of(int pair) const {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(head_size);
    const float plain = 1 / static_cast<float>(pow(double{theta}, double{exponent}));
    const float turns = original_context / (6.28318531F / plain);
    if (factor == 1 || turns > high_turns) return plain;
    if (turns < low_turns) return plain / factor;
    const float kept = (turns - low_turns) / (high_turns - low_turns);
    return (1 - kept) * plain / factor + kept * plain;
  }
};

// angles[tokens, head_size] = each token's cosines, and then its sines.
struct RotaryAngles {
  RotaryFrequencies frequencies;
  // If it is null, each sequence of `length` tokens counts from `first`.
  const int32_t* positions;
  int first;
  int length;
  int tokens;
  float* angles;
};

TANDEM_OP int64_t Items(const RotaryAngles& op) {
  return int64_t{op.tokens} * (op.frequencies.head_size / 2);
}
TANDEM_OP void Apply(const RotaryAngles& op, int64_t i) {
  const int pairs = op.frequencies.head_size / 2;
  const int64_t token = i / pairs;
  const int pair = static_cast<int>(i % pairs);
  const int64_t position =
      op.positions != nullptr ? op.positions[token] : op.first + token % op.length;
  const float angle = static_cast<float>(position) * op.frequencies.Of(pair);
  op.angles[2 * token * pairs + pair] = cosf(angle);
  op.angles[(2 * token + 1) * pairs + pair] = sinf(angle);
}

// Turns each token's `heads` heads, on their way from a row of x to a row of y. Those rows may be
// parts of wider ones, as attention wants them.
struct Rotate {
  enum class Direction : int8_t { kBack = -1, kNone = 0, kForward = 1 };

  ConstTensor x;
  int x_stride;
  Tensor y;
  int y_stride;
  const float* angles;
  // Values are only copied, and gradients are turned back.
  Direction direction;
  int tokens;
  int heads;
  int head_size;

  DType type() const { return x.type; }
};

TANDEM_OP int64_t Items(const Rotate& op) { return op.tokens; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Rotate, T>& op, int64_t token) {
  const T* x = op.Of(op.x) + token * op.x_stride;
  T* y = op.Of(op.y) + token * op.y_stride;
  if (op.direction == Rotate::Direction::kNone) {
    ForRow<Lanes>(op.heads * op.head_size, [&](int c) TANDEM_INLINE_LAMBDA { y[c] = x[c]; });
    return;
  }
  const int pairs = op.head_size / 2;
  const float* cosines = op.angles + token * op.head_size;
  const float sign = op.direction == Rotate::Direction::kBack ? -1 : 1;
  for (int head = 0; head < op.heads; ++head, x += op.head_size, y += op.head_size) {
    ForRow<Lanes>(pairs, [&](int i) TANDEM_INLINE_LAMBDA {
      const float first = Widen(x[i]);
      const float second = Widen(x[pairs + i]);
      const float sine = sign * cosines[pairs + i];
      Write(y + i, first * cosines[i] - second * sine);
      Write(y + pairs + i, second * cosines[i] + first * sine);
    });
  }
}

}  // namespace tandem::ops
