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
                      {i == 0 ? in : hidden[i - 1], inner ? hidden[i] : out,
                       inner ? ops::Activation::kRelu : ops::Activation::kNone}});
  }
  return layers;
}

LinearStack::LinearStack(const std::vector<Layer>& layers, bool sparse, const Builder& builder)
    : input_(sparse ? 0 : layers[0].options.in, builder) {
  int widest = 0;
  for (auto [prefix, options] : layers) {
    if (!layers_.empty()) widest = std::max(widest, options.in);
    options.last = layers_.size() + 1 == layers.size();
    options.hidden = !options.last && !(sparse && layers_.empty());
    layers_.emplace_back(prefix, options, builder);
  }
  for (ops::Tensor& buffer : gradients_) buffer = builder.NewActivations(widest);
}

ops::Tensor LinearStack::Forward(Pass& pass, const Input& input) {
  ops::Tensor x =
      input.offsets != nullptr
          ? layers_[0].ForwardSparse(pass, input)
          : layers_[0].Forward(pass, input_.Forward(pass, input.values, input.rows), input.rows);
  for (size_t i = 1; i < layers_.size(); ++i) x = layers_[i].Forward(pass, x, input.rows);
  return x;
}

void LinearStack::Backward(Pass& pass, float* input_gradient) {
  ops::Tensor gradient = layers_.back().output();
  for (size_t i = layers_.size(); i-- > 0;) {
    const ops::Tensor next = i > 0 ? gradients_[i % 2] : input_gradient;
    layers_[i].Backward(pass, gradient, next);
    gradient = next;
  }
}

}  // namespace tandem
