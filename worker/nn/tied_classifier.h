// A language model's output layer, whose weights are its table of token embeddings. It computes the
// logits of one block of tokens at a time, and in training goes back through the layer at once, so
// that a batch's logits are never all in memory.
#pragma once

#include <cstdint>

#include "worker/nn/model.h"

namespace tandem {

class TiedClassifier {
 public:
  struct Options {
    int vocabulary;
    int width;
    // Pads the vocabulary, at the cost of a copy of the table and of its gradient. A GPU takes
    // several times as long over a product whose rows are not aligned.
    bool pad;
    int64_t logits_at_once = 1 << 27;
  };

  // `table` is the index of the tensor [vocabulary, width]. The builder's rows are tokens.
  TiedClassifier(int table, Options options, const Builder& builder);

  // In training it also writes `input_gradient`, and the table's gradient, which is not yet done.
  void Forward(Pass& pass, ops::ConstTensor input, int tokens, OutputSink take,
               ops::Tensor input_gradient);

 private:
  bool padded() const { return classes_ != vocabulary_; }

  int table_;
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
