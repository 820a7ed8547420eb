// Fused optimizer steps and gradient clipping. Under BSP every worker runs these on the same mean
// gradient and must get the same bits, so each sum has one order on all back ends.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

inline constexpr int64_t kNormLanes = 4096;

// lanes[j] = the sum of values[i]^2 over i = j mod kNormLanes, in ascending order.
struct SumSquares {
  const float* values;
  int64_t n;
  float* lanes;
};

TANDEM_OP int64_t Items(const SumSquares& /*op*/) { return kNormLanes; }
TANDEM_OP void Apply(const SumSquares& op, int64_t lane) {
  float sum = 0;
  for (int64_t i = lane; i < op.n; i += kNormLanes) sum += op.values[i] * op.values[i];
  op.lanes[lane] = sum;
}

TANDEM_OP double NormOfLanes(const float* lanes) {
  double sum = 0;
  for (int64_t lane = 0; lane < kNormLanes; ++lane) sum += lanes[lane];
  return sqrt(sum);
}

// *factor = what brings the norm in SumSquares's `lanes` down to `max_norm`, and at most 1.
struct ClipFactor {
  const float* lanes;
  float max_norm;
  float* factor;
};

TANDEM_OP int64_t Items(const ClipFactor& /*op*/) { return 1; }
TANDEM_OP void Apply(const ClipFactor& op, int64_t /*item*/) {
  *op.factor = static_cast<float>(Min(op.max_norm / (NormOfLanes(op.lanes) + 1e-6), 1.0));
}

// The buffers of an optimizer step. The gradient is multiplied by *gradient_scale first.
struct Step {
  float* weights;
  const float* gradient;
  const float* gradient_scale;
  int64_t n;
  float learning_rate;
  float weight_decay = 0;
};

struct Sgd {
  Step step;
};

TANDEM_OP float DecayedGradient(const Step& step, int64_t i) {
  return step.gradient[i] * *step.gradient_scale + step.weight_decay * step.weights[i];
}

TANDEM_OP int64_t Items(const Sgd& op) { return op.step.n; }
TANDEM_OP void Apply(const Sgd& op, int64_t i) {
  op.step.weights[i] -= op.step.learning_rate * DecayedGradient(op.step, i);
}

struct MomentumSgd {
  Step step;
  float* velocity;
  float momentum;
};

TANDEM_OP int64_t Items(const MomentumSgd& op) { return op.step.n; }
TANDEM_OP void Apply(const MomentumSgd& op, int64_t i) {
  const float velocity = FlushTiny(op.momentum * op.velocity[i] + DecayedGradient(op.step, i));
  op.velocity[i] = velocity;
  op.step.weights[i] -= op.step.learning_rate * velocity;
}

struct AdamW {
  Step step;
  float* mean;
  float* variance;
  // 1 - beta1 and 1 - beta2, which fp32 holds more exactly than the betas.
  float mean_rate;
  float variance_rate;
  float epsilon;
  // 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t).
  float mean_correction;
  float deviation_correction;
};

TANDEM_OP int64_t Items(const AdamW& op) { return op.step.n; }
TANDEM_OP void Apply(const AdamW& op, int64_t i) {
  const Step& step = op.step;
  const float gradient = step.gradient[i] * *step.gradient_scale;
  const float mean = FlushTiny(op.mean[i] + op.mean_rate * (gradient - op.mean[i]));
  const float variance =
      FlushTiny(op.variance[i] + op.variance_rate * (gradient * gradient - op.variance[i]));
  op.mean[i] = mean;
  op.variance[i] = variance;
  step.weights[i] = step.weights[i] * (1 - step.learning_rate * step.weight_decay) -
                    step.learning_rate * op.mean_correction * mean /
                        (sqrtf(variance) * op.deviation_correction + op.epsilon);
}

}  // namespace tandem::ops
