// Loss functions, each fused with its gradient.
#pragma once

#include "kernels/ops/lanes.h"
#include "kernels/ops/pass_state.h"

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
// then overwrites the outputs with the gradient of the loss over `divisor`.
struct Scoring {
  Tensor outputs;
  int rows;
  // For a mean, the labels of the whole batch, of which the rows may be only a part.
  float divisor;
  RowScore* scores;
  // Null outside training.
  const PassState* pass = nullptr;
};

TANDEM_OP void AddScore(const Scoring& scoring, int64_t row, float loss, bool correct) {
  RowScore& score = scoring.scores[row];
  score.loss += loss;
  score.correct += correct ? 1 : 0;
  if (!IsFinite(loss) && score.bad_step == 0 && scoring.pass != nullptr)
    score.bad_step = scoring.pass->step;
}

// The logit of a class that only pads a row, and so has no probability.
inline constexpr float kPaddingLogit = -1e30F;

// The label of a row that has no loss, such as a token of a prompt.
inline constexpr int32_t kNoLabel = -1;

// A GPU reads each row once for the loss, and once more as it writes the gradient.
struct SoftmaxCrossEntropy {
  Scoring scoring;
  const int32_t* labels;
  int classes;

  DType type() const { return scoring.outputs.type; }
  bool Vectorizes() const { return AreVectors(classes, scoring.outputs); }
};

TANDEM_OP int64_t Items(const SoftmaxCrossEntropy& op) { return op.scoring.rows; }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<SoftmaxCrossEntropy, T>& op, int64_t row) {
  T* logits = op.Of(op.scoring.outputs) + row * op.classes;
  const int label = op.labels[row];
  if (label == kNoLabel) {
    ForRow<Lanes>(op.classes,
                  [&](int j) TANDEM_INLINE_LAMBDA { Write(logits + j, typename Lanes::Value{}); });
    return;
  }
  const SoftmaxScale softmax = Lanes::Softmax(logits, op.classes);
  const float margin = softmax.largest - Widen(logits[label]);
  // Of equal logits, the first is the prediction.
  const bool correct = margin == 0 && Lanes::Scalar::Sum(label, [=](int j) TANDEM_INLINE_LAMBDA {
                                        return Widen(logits[j]) < softmax.largest ? 0.0F : 1.0F;
                                      }) == 0;
  Lanes::Meet();
  const float weight = 1.0F / op.scoring.divisor;
  const float share = weight / softmax.sum;
  ForRow<Lanes>(op.classes, [&](int j) TANDEM_INLINE_LAMBDA {
    Write(logits + j,
          Map([=](float x)
                  TANDEM_INLINE_LAMBDA { return SoftmaxWeight(x - softmax.largest) * share; },
              Read<typename Lanes::Value>(logits + j)));
  });
  Lanes::Once([&]() TANDEM_INLINE_LAMBDA {
    Write(logits + label, SoftmaxWeight(-margin) * share - weight);
    AddScore(op.scoring, row, logf(softmax.sum) + margin, correct);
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
  op.scoring.outputs.Set(row, (1 / (1 + Exp(Min(-logit, 40.0F))) - label) / op.scoring.divisor);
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
  op.scoring.outputs.Set(row, 2 * error / op.scoring.divisor);
  AddScore(op.scoring, row, error * error, false);
}

}  // namespace tandem::ops
