// A fully connected layer, with the activation or the residual connection that follows it.
#pragma once

#include <optional>
#include <string>

#include "worker/nn/model.h"
#include "worker/nn/rounding.h"

namespace tandem {

class Linear {
 public:
  struct Options {
    int in;
    int out;
    // A GELU's backward pass is left to the Linear that must follow.
    ops::Activation activation = ops::Activation::kNone;
    // The output and its gradient are fp32 in any model, as a loss wants them.
    bool last = false;
    // The weight is a hidden matrix, as Layout::Tensor says.
    bool hidden = false;
    // The weight is [in, out], as in GPT-2, and not nn.Linear's [out, in].
    bool transposed = false;
    // The weight's. If it is given the bias starts at zero, and otherwise both start as PyTorch's
    // do.
    std::optional<Init> init;
  };

  // Its tensors are PREFIXweight and PREFIXbias.
  Linear(const std::string& prefix, Options options, const Builder& builder);

  // `addend`, if it is given, is added to the output.
  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows, ops::ConstTensor addend = {});
  ops::Tensor ForwardSparse(Pass& pass, const Input& input);
  // `input_gradient` is absent where nothing needs it. If the input came from a GELU, it goes back
  // through that too, given its `gelu_input`. `gradient` is overwritten only under a ReLU.
  void Backward(Pass& pass, ops::Tensor gradient, ops::Tensor input_gradient,
                ops::Tensor gelu_input = {});

  ops::Tensor output() const { return output_; }
  ops::Tensor gelu_input() const { return gelu_input_; }

 private:
  Options options_;
  int weight_;
  int bias_;
  ops::Tensor output_;
  ops::Tensor gelu_input_;
  Rounding gradient_rounding_;
  int rows_ = 0;
  ops::ConstTensor input_;
  std::optional<ops::SparseRows> sparse_input_;
};

}  // namespace tandem
