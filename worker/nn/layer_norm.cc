#include "worker/nn/layer_norm.h"

namespace tandem {

LayerNorm::LayerNorm(const std::string& prefix, int width, const Builder& builder)
    : width_(width),
      weight_(AddTensor(builder.layout, prefix + "weight", {width}, {.mean = 1})),
      bias_(AddTensor(builder.layout, prefix + "bias", {width}, {})),
      moments_(builder.arena.New<ops::RowMoments>(builder.rows)),
      output_(builder.NewActivations(width)) {}

ops::Tensor LayerNorm::Forward(Pass& pass, ops::ConstTensor input, int rows) {
  input_ = input;
  rows_ = rows;
  pass.device.Run(ops::LayerNorm{input, pass.parameters.Values(weight_),
                                 pass.parameters.Values(bias_), output_, moments_, rows, width_});
  return output_;
}

void LayerNorm::Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient,
                         bool accumulate) {
  pass.device.Run(ops::LayerNormBackward{gradient, input_, pass.parameters.Values(weight_),
                                         moments_, input_gradient, accumulate, rows_, width_});
  pass.device.Run(ops::LayerNormGradients{gradient, input_, moments_,
                                          pass.parameters.Gradient(weight_),
                                          pass.parameters.Gradient(bias_), rows_, width_});
  pass.parameters.GradientDone(bias_);
  pass.parameters.GradientDone(weight_);
}

}  // namespace tandem
