// A fully connected layer with an optional ReLU, laid out and started as PyTorch's nn.Linear is.
#pragma once

#include <string>

#include "kernels/arena.h"
#include "worker/nn/parameters.h"

namespace tandem {

class Linear {
 public:
  struct Shape {
    int in;
    int out;
    bool relu;
  };

  // Adds NAME.weight and NAME.bias to `layout`, and takes buffers for up to `rows` rows.
  Linear(const std::string& name, Shape shape, int rows, Layout& layout, Arena& arena);

  // Returns the output, which stays valid until the next call. So must `input`.
  float* Forward(ParameterView& parameters, const float* input, int rows);
  // Overwrites `output_gradient`. `input_gradient` is null where nothing needs it.
  void Backward(ParameterView& parameters, float* output_gradient, float* input_gradient);

 private:
  Shape shape_;
  Device* device_;
  int weight_;
  int bias_;
  float* output_;
  const float* input_ = nullptr;
  int rows_ = 0;
};

}  // namespace tandem
