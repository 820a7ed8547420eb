// Layer normalisation of each row.
#pragma once

#include <string>

#include "worker/nn/model.h"

namespace tandem {

class LayerNorm {
 public:
  LayerNorm(const std::string& prefix, int width, const Builder& builder);

  // `input` may change afterwards.
  float* Forward(Pass& pass, const float* input, int rows);
  // Adds to `input_gradient`, as a residual connection needs.
  void Backward(Pass& pass, const float* gradient, float* input_gradient);

 private:
  int width_;
  int weight_;
  int bias_;
  float* normal_;
  float* inverse_deviation_;
  float* output_;
  int rows_ = 0;
};

}  // namespace tandem
