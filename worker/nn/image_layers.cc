#include "worker/nn/image_layers.h"

#include <cmath>

namespace tandem {
namespace {

ops::Window WindowOver(ImageShape in, Filter filter) {
  return {0, in.height, in.width, in.channels, filter.size, filter.stride, filter.padding};
}

}  // namespace

ImageInput::ImageInput(ImageShape shape, const Builder& builder)
    : shape_(shape),
      rounding_(shape.channels == 1 ? shape.size() : 0, builder),
      output_(shape.channels > 1 ? builder.NewActivations(shape.size()) : ops::Tensor()) {}

ops::ConstTensor ImageInput::Forward(Pass& pass, const Input& input) {
  if (shape_.channels == 1) return rounding_.Forward(pass, input.values, input.rows);
  pass.device.Run(
      ops::Transpose{input.values, output_, input.rows, shape_.channels, shape_.pixels()});
  return output_;
}

Conv2d::Conv2d(const std::string& prefix, ImageShape in, int out, Filter filter, Then then,
               const Builder& builder)
    : shape_{WindowOver(in, filter), out}, output_(builder.NewActivations(shape().size())) {
  const Init init = then == Then::kBatchNorm
                        ? Init{.deviation = std::sqrt(2 / static_cast<float>(out * shape_.Taps()))}
                        : FanInInit(int64_t{in.channels} * shape_.Taps());
  weight_ = AddTensor(builder.layout, prefix + "weight",
                      {out, in.channels, filter.size, filter.size}, init);
  builder.layout.mutable_tensors(weight_)->set_hidden(true);
  if (then == Then::kReluAndPool) bias_ = AddTensor(builder.layout, prefix + "bias", {out}, init);
}

ops::Tensor Conv2d::Forward(Pass& pass, ops::ConstTensor input, int rows) {
  input_ = input;
  shape_.window.batch = rows;
  pass.device.Run(ops::Convolve{shape_, input, pass.parameters.Values(weight_), output_,
                                bias_.has_value() ? pass.parameters.Values(*bias_) : nullptr,
                                bias_.has_value()});
  return output_;
}

void Conv2d::Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient) {
  if (input_gradient) {
    pass.device.Run(ops::ConvolveBackwardInput{shape_, gradient, pass.parameters.Values(weight_),
                                               input_gradient});
  }
  if (bias_.has_value()) {
    pass.device.Run(ops::SumRows{gradient, shape_.window.OutPixels(), shape_.out,
                                 pass.parameters.Gradient(*bias_)});
    pass.parameters.GradientDone(*bias_);
  }
  pass.device.Run(
      ops::ConvolveBackwardWeight{shape_, input_, gradient, pass.parameters.Gradient(weight_)});
  pass.parameters.GradientDone(weight_);
}

MaxPool2d::MaxPool2d(ImageShape in, Filter filter, const Builder& builder)
    : window_(WindowOver(in, filter)),
      output_(builder.NewActivations(shape().size())),
      taps_(builder.arena.New<int32_t>(builder.rows * shape().size())) {}

ops::Tensor MaxPool2d::Forward(Pass& pass, ops::ConstTensor input, int rows) {
  window_.batch = rows;
  pass.device.Run(ops::MaxPool{window_, input, output_, taps_});
  return output_;
}

void MaxPool2d::Backward(Pass& pass, ops::Tensor gradient, ops::Tensor input_gradient) {
  pass.device.Run(ops::ReluBackward{gradient, output_, window_.batch * shape().size()});
  pass.device.Run(ops::MaxPoolBackward{window_, gradient, taps_, input_gradient});
}

}  // namespace tandem
