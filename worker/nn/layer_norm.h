// Layer normalisation of each row.
#pragma once

#include <string>

#include "worker/nn/model.h"

namespace tandem {

class LayerNorm {
 public:
  LayerNorm(const std::string& prefix, int width, const Builder& builder);

  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows);
  // With `accumulate` it adds to `input_gradient`, as a residual connection needs.
  void Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient, bool accumulate);

 private:
  int width_;
  int weight_;
  int bias_;
  ops::RowMoments* moments_;
  ops::Tensor output_;
  ops::ConstTensor input_;
  int rows_ = 0;
};

}  // namespace tandem
