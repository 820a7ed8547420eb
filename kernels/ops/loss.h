// Loss functions, each fused with its gradient.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

// Running totals for one row of the batch. They stay on the device and the host adds them up now
// and then, so a step needs neither atomics nor a wait.
struct RowScore {
  float loss;
  int32_t correct;
  // The first step whose loss was NaN or infinite, or 0. It is a step count modulo 2^32.
  uint32_t bad_step;
};

// Scores logits[rows, classes] against the labels, then overwrites them with the gradient of the
// mean loss.
struct SoftmaxCrossEntropy {
  float* logits;
  const int32_t* labels;
  int rows;
  int classes;
  RowScore* scores;
  uint32_t step;
};

TANDEM_OP int64_t Items(const SoftmaxCrossEntropy& op) { return op.rows; }
TANDEM_OP void Apply(const SoftmaxCrossEntropy& op, int64_t row) {
  float* logits = op.logits + row * op.classes;
  const int label = op.labels[row];
  int best = 0;
  for (int j = 1; j < op.classes; ++j) best = logits[j] > logits[best] ? j : best;
  const float largest = logits[best];
  const float label_logit = logits[label];
  float sum = 0;
  for (int j = 0; j < op.classes; ++j) {
    // The floor keeps denormals out of the backward pass.
    logits[j] = expf(Max(logits[j] - largest, -40.0F));
    sum += logits[j];
  }
  const float weight = 1.0F / static_cast<float>(op.rows);
  for (int j = 0; j < op.classes; ++j) {
    logits[j] = (logits[j] / sum - (j == label ? 1.0F : 0.0F)) * weight;
  }

  const float loss = logf(sum) + (largest - label_logit);
  RowScore& score = op.scores[row];
  score.loss += loss;
  score.correct += best == label ? 1 : 0;
  if (!IsFinite(loss) && score.bad_step == 0) score.bad_step = op.step;
}

}  // namespace tandem::ops
