// Batch normalisation of images, fused with the shortcut and the ReLU that may follow it.
#pragma once

#include <string>

#include "worker/nn/image_layers.h"

namespace tandem {

class BatchNorm2d {
 public:
  BatchNorm2d(const std::string& prefix, ImageShape shape, bool relu, const Builder& builder);

  ops::Tensor Forward(Pass& pass, ops::ConstTensor input, int rows, ops::ConstTensor shortcut = {});
  // Leaves the shortcut's gradient in `gradient`.
  void Backward(Pass& pass, ops::Tensor gradient, ops::Tensor input_gradient);

 private:
  int pixels_;
  bool relu_;
  int weight_;
  int bias_;
  int running_mean_;
  int running_variance_;
  ops::GroupSums sums_;
  float* mean_;
  float* variance_;
  float* scale_;
  float* slope_;
  ops::Tensor output_;
  ops::ConstTensor input_;
};

}  // namespace tandem
