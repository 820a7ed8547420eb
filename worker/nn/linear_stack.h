// Linear layers, each on the output of the one before.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "worker/nn/linear.h"

namespace tandem {

class LinearStack {
 public:
  struct Layer {
    std::string prefix;
    Linear::Options options;
  };

  // With ReLU between them, named after `prefix` as in PyTorch's nn.Sequential: 0., 2. and so on.
  static std::vector<Layer> Perceptron(const std::string& prefix, int in,
                                       absl::Span<const int32_t> hidden, int out);

  // It takes fp32 rows, sparse or dense, and its output is fp32.
  LinearStack(const std::vector<Layer>& layers, bool sparse, const Builder& builder);

  ops::Tensor Forward(Pass& pass, const Input& input);
  // The output holds its own gradient by now. `input_gradient` is null where nothing needs it.
  void Backward(Pass& pass, float* input_gradient);

 private:
  Rounding input_;
  std::vector<Linear> layers_;
  // A layer reads its output's gradient from one and writes its input's to the other.
  std::array<ops::Tensor, 2> gradients_{};
};

}  // namespace tandem
