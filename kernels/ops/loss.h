// Loss functions, each fused with its gradient.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// Running totals for one row of the batch. They stay on the device and the host adds them up now
// and then, so a step needs neither atomics nor a wait.
struct RowScore {
  float loss;
  int32_t correct;
  // The first step whose loss was NaN or infinite, or 0. It is a step count modulo 2^32.
  uint32_t bad_step;
};

// Where a loss op keeps its results. Each op scores outputs[rows, width] against the targets, and
// then overwrites the outputs with the gradient of the mean loss.
struct Scoring {
  float* outputs;
  int rows;
  RowScore* scores;
  uint32_t step;
};

TANDEM_OP void AddScore(const Scoring& scoring, int64_t row, float loss, bool correct) {
  RowScore& score = scoring.scores[row];
  score.loss += loss;
  score.correct += correct ? 1 : 0;
  if (!IsFinite(loss) && score.bad_step == 0) score.bad_step = scoring.step;
}

struct SoftmaxCrossEntropy {
  Scoring scoring;
  const int32_t* labels;
  int classes;
};

TANDEM_OP int64_t Items(const SoftmaxCrossEntropy& op) { return op.scoring.rows; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const SoftmaxCrossEntropy& op, int64_t row) {
  float* logits = op.scoring.outputs + row * op.classes;
  const int label = op.labels[row];
  const float largest = Lanes::Largest(logits, op.classes);
  const float margin = largest - logits[label];
  // Of equal logits, the first is the prediction.
  const bool correct = margin == 0 && Lanes::Sum(label, [=](int j) {
                                        return logits[j] < largest ? 0.0F : 1.0F;
                                      }) == 0;
  Lanes::Meet();
  // The floor keeps denormals out of the backward pass.
  for (int j = Lanes::First(); j < op.classes; j += Lanes::kStride)
    logits[j] = Exp(Max(logits[j] - largest, -40.0F));
  const float sum = Lanes::Sum(op.classes, [=](int j) { return logits[j]; });
  const float weight = 1.0F / static_cast<float>(op.scoring.rows);
  for (int j = Lanes::First(); j < op.classes; j += Lanes::kStride) logits[j] *= weight / sum;
  Lanes::Once([&]() TANDEM_INLINE_LAMBDA {
    logits[label] -= weight;
    AddScore(op.scoring, row, logf(sum) + margin, correct);
  });
}

// One output a row: the logit of class 1.
struct LogisticLoss {
  Scoring scoring;
  const int32_t* labels;
};

TANDEM_OP int64_t Items(const LogisticLoss& op) { return op.scoring.rows; }
TANDEM_OP void Apply(const LogisticLoss& op, int64_t row) {
  const float logit = op.scoring.outputs[row];
  const auto label = static_cast<float>(op.labels[row]);
  op.scoring.outputs[row] =
      (1 / (1 + Exp(Min(-logit, 40.0F))) - label) / static_cast<float>(op.scoring.rows);
  AddScore(op.scoring, row, Max(logit, 0.0F) - logit * label + log1pf(Exp(-fabsf(logit))),
           (logit > 0) == (label > 0));
}

// One output a row.
struct SquaredError {
  Scoring scoring;
  const float* targets;
};

TANDEM_OP int64_t Items(const SquaredError& op) { return op.scoring.rows; }
TANDEM_OP void Apply(const SquaredError& op, int64_t row) {
  const float error = op.scoring.outputs[row] - op.targets[row];
  op.scoring.outputs[row] = 2 * error / static_cast<float>(op.scoring.rows);
  AddScore(op.scoring, row, error * error, false);
}

}  // namespace tandem::ops
