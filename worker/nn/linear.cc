#include "worker/nn/linear.h"

#include <cmath>

namespace tandem {
namespace {

float InitBound(int fan_in) { return 1 / std::sqrt(static_cast<float>(fan_in)); }

}  // namespace

Linear::Linear(const std::string& name, Shape shape, int rows, Layout& layout, Arena& arena)
    : shape_(shape),
      device_(&arena.device()),
      weight_(AddTensor(layout, name + ".weight", {shape.out, shape.in}, InitBound(shape.in))),
      bias_(AddTensor(layout, name + ".bias", {shape.out}, InitBound(shape.in))),
      output_(arena.New<float>(int64_t{rows} * shape.out)) {}

float* Linear::Forward(ParameterView& parameters, const float* input, int rows) {
  input_ = input;
  rows_ = rows;
  device_->Run(ops::Gemm{rows, shape_.out, shape_.in, input, false, parameters.Values(weight_),
                         true, output_, parameters.Values(bias_), shape_.relu});
  return output_;
}

void Linear::Backward(ParameterView& parameters, float* output_gradient, float* input_gradient) {
  if (shape_.relu) {
    device_->Run(ops::ReluBackward{output_gradient, output_, int64_t{rows_} * shape_.out});
  }
  if (input_gradient != nullptr) {
    device_->Run(ops::Gemm{rows_, shape_.in, shape_.out, output_gradient, false,
                           parameters.Values(weight_), false, input_gradient});
  }
  device_->Run(ops::SumRows{output_gradient, rows_, shape_.out, parameters.Gradient(bias_)});
  parameters.GradientDone(bias_);
  device_->Run(ops::Gemm{shape_.out, shape_.in, rows_, output_gradient, true, input_, false,
                         parameters.Gradient(weight_)});
  parameters.GradientDone(weight_);
}

}  // namespace tandem
