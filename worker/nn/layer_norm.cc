#include "worker/nn/layer_norm.h"

namespace tandem {

LayerNorm::LayerNorm(const std::string& prefix, int width, const Builder& builder)
    : width_(width),
      weight_(AddTensor(builder.layout, prefix + "weight", {width}, {.mean = 1})),
      bias_(AddTensor(builder.layout, prefix + "bias", {width}, {})),
      normal_(builder.arena.New<float>(int64_t{builder.rows} * width)),
      inverse_deviation_(builder.arena.New<float>(builder.rows)),
      output_(builder.arena.New<float>(int64_t{builder.rows} * width)) {}

float* LayerNorm::Forward(Pass& pass, const float* input, int rows) {
  rows_ = rows;
  pass.device.Run(ops::LayerNorm{input, pass.parameters.Values(weight_),
                                 pass.parameters.Values(bias_), output_, normal_,
                                 inverse_deviation_, rows, width_});
  return output_;
}

void LayerNorm::Backward(Pass& pass, const float* gradient, float* input_gradient) {
  pass.device.Run(ops::LayerNormBackward{gradient, pass.parameters.Values(weight_), normal_,
                                         inverse_deviation_, input_gradient, rows_, width_});
  pass.device.Run(ops::SumRows{gradient, rows_, width_, pass.parameters.Gradient(bias_)});
  pass.parameters.GradientDone(bias_);
  pass.device.Run(ops::SumRows{normal_, rows_, width_, pass.parameters.Gradient(weight_)});
  pass.parameters.GradientDone(weight_);
}

}  // namespace tandem
