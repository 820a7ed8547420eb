// A fully connected layer with an optional ReLU.
#pragma once

#include <optional>
#include <string>

#include "worker/nn/model.h"

namespace tandem {

class Linear {
 public:
  struct Options {
    int in;
    int out;
    bool relu = false;
    // The weight is [in, out], as in GPT-2, and not nn.Linear's [out, in].
    bool transposed = false;
    // The weight's. If it is given the bias starts at zero, and otherwise both start as PyTorch's
    // do.
    std::optional<Init> init;
  };

  // Its tensors are PREFIXweight and PREFIXbias.
  Linear(const std::string& prefix, Options options, const Builder& builder);

  // `input` is dense or sparse.
  float* Forward(Pass& pass, const Input& input);
  // `input_gradient` is null where nothing needs it. `gradient` is overwritten only under a ReLU.
  void Backward(Pass& pass, float* gradient, float* input_gradient);

 private:
  ops::SparseRows SparseInput() const {
    return {input_.rows, options_.in, input_.offsets, input_.indices, input_.values};
  }

  Options options_;
  int weight_;
  int bias_;
  float* output_;
  Input input_;
};

}  // namespace tandem
