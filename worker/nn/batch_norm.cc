#include "worker/nn/batch_norm.h"

namespace tandem {

BatchNorm2d::BatchNorm2d(const std::string& prefix, ImageShape shape, bool relu,
                         const Builder& builder)
    : pixels_(shape.pixels()),
      relu_(relu),
      weight_(AddTensor(builder.layout, prefix + "weight", {shape.channels}, {.mean = 1})),
      bias_(AddTensor(builder.layout, prefix + "bias", {shape.channels}, {})),
      running_mean_(AddTensor(builder.layout, prefix + "running_mean", {shape.channels},
                              {.statistic = true})),
      running_variance_(AddTensor(builder.layout, prefix + "running_var", {shape.channels},
                                  {.mean = 1, .statistic = true})),
      sums_{nullptr, int64_t{builder.rows} * pixels_, shape.channels},
      mean_(builder.arena.New<float>(shape.channels)),
      variance_(builder.arena.New<float>(shape.channels)),
      scale_(builder.arena.New<float>(shape.channels)),
      slope_(builder.arena.New<float>(shape.channels)),
      output_(builder.NewActivations(shape.size())) {
  sums_.sums = builder.arena.New<float>(2 * sums_.Groups() * shape.channels);
}

ops::Tensor BatchNorm2d::Forward(Pass& pass, ops::ConstTensor input, int rows,
                                 ops::ConstTensor shortcut) {
  ParameterView& parameters = pass.parameters;
  input_ = input;
  sums_.rows = int64_t{rows} * pixels_;
  if (pass.training) {
    pass.device.Run(ops::ChannelSums{sums_, input});
    pass.device.Run(ops::BatchNormStatistics{sums_, input, mean_, variance_,
                                             parameters.Statistic(running_mean_),
                                             parameters.Statistic(running_variance_)});
  }
  pass.device.Run(ops::BatchNormScale{
      parameters.Values(weight_), pass.training ? variance_ : parameters.Values(running_variance_),
      scale_, sums_.channels});
  pass.device.Run(ops::BatchNormApply{
      input, pass.training ? mean_ : parameters.Values(running_mean_), scale_,
      parameters.Values(bias_), shortcut, relu_, output_, sums_.rows, sums_.channels});
  return output_;
}

void BatchNorm2d::Backward(Pass& pass, ops::Tensor gradient, ops::Tensor input_gradient) {
  float* dbias = pass.parameters.Gradient(bias_);
  if (relu_) pass.device.Run(ops::ReluBackward{gradient, output_, sums_.rows * sums_.channels});
  pass.device.Run(ops::ChannelGradientSums{sums_, input_, mean_, gradient});
  pass.device.Run(
      ops::BatchNormGradients{sums_, variance_, pass.parameters.Gradient(weight_), dbias, slope_});
  pass.device.Run(ops::BatchNormBackward{input_, gradient, mean_, scale_, dbias, slope_,
                                         input_gradient, sums_.rows, sums_.channels});
  pass.parameters.GradientDone(bias_);
  pass.parameters.GradientDone(weight_);
}

}  // namespace tandem
