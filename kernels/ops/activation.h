// Element-wise activations and their gradients.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

// Zeroes the gradient wherever a ReLU's output was zero. The ReLU itself is fused into the op
// before.
struct ReluBackward {
  float* gradient;
  const float* output;
  int64_t n;
};

TANDEM_OP int64_t Items(const ReluBackward& op) { return op.n; }
TANDEM_OP void Apply(const ReluBackward& op, int64_t i) {
  const float gradient = op.gradient[i];
  op.gradient[i] = op.output[i] > 0 ? gradient : 0.0F;
}

// GPT-2's GELU is x (1 + tanh u) / 2, which is x times the logistic function of 2u.
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

TANDEM_OP float GeluGate(float x) {
  return 1 / (1 + Exp(Min(-x * (kGeluLinear + kGeluCubic * x * x), 40.0F)));
}

struct Gelu {
  const float* x;
  float* y;
  int64_t n;
};

TANDEM_OP int64_t Items(const Gelu& op) { return op.n; }
TANDEM_OP void Apply(const Gelu& op, int64_t i) { op.y[i] = op.x[i] * GeluGate(op.x[i]); }

struct GeluBackward {
  float* gradient;
  const float* x;
  int64_t n;
};

TANDEM_OP int64_t Items(const GeluBackward& op) { return op.n; }
TANDEM_OP void Apply(const GeluBackward& op, int64_t i) {
  const float x = op.x[i];
  const float gate = GeluGate(x);
  op.gradient[i] *= gate * (1 + x * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x));
}

// Zeroes each element with probability `rate`, and scales the rest up to keep the mean. The mask is
// a function of the seed, so the same op is its own backward pass. `y` may be `x`.
struct Dropout {
  const float* x;
  float* y;
  int64_t n;
  float rate;
  uint32_t seed;
};

TANDEM_OP int64_t Items(const Dropout& op) { return op.n; }
TANDEM_OP void Apply(const Dropout& op, int64_t i) {
  const float kept = op.x[i] / (1 - op.rate);
  op.y[i] = Uniform(op.seed, static_cast<uint32_t>(i)) < op.rate ? 0.0F : kept;
}

}  // namespace tandem::ops
