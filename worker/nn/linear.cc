#include "worker/nn/linear.h"

namespace tandem {

Linear::Linear(const std::string& prefix, Options options, const Builder& builder)
    : options_(options),
      weight_(AddTensor(builder.layout, prefix + "weight",
                        {options.transposed ? options.in : options.out,
                         options.transposed ? options.out : options.in},
                        options.init.value_or(FanInInit(options.in)))),
      bias_(AddTensor(builder.layout, prefix + "bias", {options.out},
                      options.init.has_value() ? Init() : FanInInit(options.in))),
      output_(builder.arena.New<float>(int64_t{builder.rows} * options.out)) {}

float* Linear::Forward(Pass& pass, const Input& input) {
  input_ = input;
  const float* weight = pass.parameters.Values(weight_);
  const float* bias = pass.parameters.Values(bias_);
  if (input.offsets != nullptr) {
    pass.device.Run(
        ops::SparseLinear{SparseInput(), weight, bias, options_.out, options_.relu, output_});
  } else {
    pass.device.Run(ops::Gemm{input.rows, options_.out, options_.in, input.values, false, weight,
                              !options_.transposed, output_, bias, options_.relu});
  }
  return output_;
}

void Linear::Backward(Pass& pass, float* gradient, float* input_gradient) {
  const int rows = input_.rows;
  const int in = options_.in;
  const int out = options_.out;
  if (options_.relu) pass.device.Run(ops::ReluBackward{gradient, output_, int64_t{rows} * out});
  if (input_gradient != nullptr) {
    pass.device.Run(ops::Gemm{rows, in, out, gradient, false, pass.parameters.Values(weight_),
                              options_.transposed, input_gradient});
  }
  pass.device.Run(ops::SumRows{gradient, rows, out, pass.parameters.Gradient(bias_)});
  pass.parameters.GradientDone(bias_);
  float* dweight = pass.parameters.Gradient(weight_);
  if (input_.offsets != nullptr) {
    pass.device.Run(ops::Fill{dweight, int64_t{in} * out, 0});
    pass.device.Run(ops::SparseLinearBackward{SparseInput(), gradient, out, dweight});
  } else if (options_.transposed) {
    pass.device.Run(ops::Gemm{in, out, rows, input_.values, true, gradient, false, dweight});
  } else {
    pass.device.Run(ops::Gemm{out, in, rows, gradient, true, input_.values, false, dweight});
  }
  pass.parameters.GradientDone(weight_);
}

}  // namespace tandem
