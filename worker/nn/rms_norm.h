// Root-mean-square normalisation, with a weight for each column.
#pragma once

#include <string>

#include "worker/nn/weight.h"

namespace tandem {

class RmsNorm {
 public:
  struct Options {
    int width;
    float epsilon;
    bool frozen = false;
    // How many of its rows each of the builder's rows holds, such as a token's heads.
    int rows_of_token = 1;
  };

  // Its tensor is PREFIXweight.
  RmsNorm(const std::string& prefix, Options options, const Builder& builder)
      : options_(options),
        weight_(prefix + "weight", {options.width}, {.mean = 1},
                options.frozen ? std::optional(ops::DType::kFp32) : std::nullopt, builder),
        scales_(builder.NewFloats(options.rows_of_token)) {}

  void Forward(Pass& pass, ops::ConstTensor input, int tokens, ops::Tensor output) {
    input_ = input;
    rows_ = tokens * options_.rows_of_token;
    pass.device.Run(ops::RmsNorm{input, weight_.Values(pass), output, scales_, rows_,
                                 options_.width, options_.epsilon});
  }

  // Without `accumulate`, `input_gradient` may be `gradient`.
  void Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient,
                bool accumulate) const {
    if (weight_.trained()) {
      pass.device.Run(ops::RmsNormGradient{gradient, input_, scales_, weight_.Gradient(pass), rows_,
                                           options_.width});
      weight_.GradientDone(pass);
    }
    pass.device.Run(ops::RmsNormBackward{gradient, input_, weight_.Values(pass), scales_,
                                         input_gradient, accumulate, rows_, options_.width});
  }

 private:
  Options options_;
  Weight weight_;
  float* scales_;
  ops::ConstTensor input_;
  int rows_ = 0;
};

}  // namespace tandem
