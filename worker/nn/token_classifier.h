// A language model's output layer, whose weights may be its table of token embeddings. It computes
// the logits of one block of tokens at a time, and in training goes back through the layer at once,
// so that a batch's logits are never all in memory.
#pragma once

#include <cstdint>

#include "worker/nn/weight.h"

namespace tandem {

class TokenClassifier {
 public:
  struct Options {
    int vocabulary;
    int width;
    // Pads the vocabulary, at the cost of a copy of the table and of its gradient. A GPU takes
    // several times as long over a product whose rows are not aligned.
    bool pad;
    int64_t logits_at_once = 1 << 27;
  };

  // `table` is [vocabulary, width]. The builder's rows are tokens.
  TokenClassifier(Weight table, Options options, const Builder& builder);

  const Weight& table() const { return table_; }

  // In training it also writes `input_gradient`, and a trained table's gradient, which is not yet
  // done.
  void Forward(Pass& pass, ops::ConstTensor input, int tokens, OutputSink take,
               ops::Tensor input_gradient);

 private:
  bool padded() const { return classes_ != vocabulary_; }

  Weight table_;
  int vocabulary_;
  // The vocabulary and its padding.
  int classes_;
  int width_;
  int block_;
  ops::Tensor logits_;
  // With padding: the table and its gradient with rows for that, and a bias that rules it out, in
  // fp32 and in the model's type.
  ops::Tensor padded_table_;
  float* padded_gradient_ = nullptr;
  float* exact_bias_ = nullptr;
  ops::Tensor bias_;
};

}  // namespace tandem
