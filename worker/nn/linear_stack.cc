#include "worker/nn/linear_stack.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tandem {

std::vector<LinearStack::Layer> LinearStack::Perceptron(const std::string& prefix, int in,
                                                        absl::Span<const int32_t> hidden, int out) {
  std::vector<Layer> layers;
  for (size_t i = 0; i <= hidden.size(); ++i) {
    const bool inner = i < hidden.size();
    layers.push_back({absl::StrCat(prefix, 2 * i, "."),
                      {i == 0 ? in : hidden[i - 1], inner ? hidden[i] : out, inner}});
  }
  return layers;
}

LinearStack::LinearStack(const std::vector<Layer>& layers, const Builder& builder) {
  int widest = 0;
  for (const auto& [prefix, options] : layers) {
    if (!layers_.empty()) widest = std::max(widest, options.in);
    layers_.emplace_back(prefix, options, builder);
  }
  for (float*& buffer : gradients_)
    buffer = builder.arena.New<float>(int64_t{builder.rows} * widest);
}

float* LinearStack::Forward(Pass& pass, const Input& input) {
  float* output = nullptr;
  for (Linear& layer : layers_)
    output = layer.Forward(pass, output == nullptr ? input : Input{input.rows, output});
  return output;
}

void LinearStack::Backward(Pass& pass, float* gradient, float* input_gradient) {
  for (size_t i = layers_.size(); i-- > 0;) {
    float* next = i > 0 ? gradients_[i % 2] : input_gradient;
    layers_[i].Backward(pass, gradient, next);
    gradient = next;
  }
}

}  // namespace tandem
