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
      output_(options.last ? builder.arena.New<float>(int64_t{builder.rows} * options.out)
                           : builder.NewActivations(options.out)),
      gelu_input_(options.activation == ops::Activation::kGelu ? builder.NewActivations(options.out)
                                                               : ops::Tensor()),
      gradient_rounding_(options.last ? options.out : 0, builder) {
  builder.layout.mutable_tensors(weight_)->set_hidden(options.hidden);
}

ops::Tensor Linear::Forward(Pass& pass, ops::ConstTensor input, int rows, ops::ConstTensor addend) {
  rows_ = rows;
  input_ = input;
  sparse_input_.reset();
  ParameterView& parameters = pass.parameters;
  pass.device.Run(ops::Gemm{rows, options_.out, options_.in, input, false,
                            parameters.Operand(weight_), !options_.transposed, output_,
                            options_.last ? parameters.Values(bias_) : parameters.Operand(bias_),
                            options_.activation, gelu_input_, addend});
  return output_;
}

ops::Tensor Linear::ForwardSparse(Pass& pass, const Input& input) {
  rows_ = input.rows;
  sparse_input_ = {input.rows, options_.in, input.offsets, input.indices, input.values};
  pass.device.Run(ops::SparseLinear{*sparse_input_, pass.parameters.Values(weight_),
                                    pass.parameters.Values(bias_), options_.out,
                                    options_.activation == ops::Activation::kRelu, output_});
  return output_;
}

void Linear::Backward(Pass& pass, ops::Tensor gradient, ops::Tensor input_gradient,
                      ops::Tensor gelu_input) {
  const int in = options_.in;
  const int out = options_.out;
  if (options_.activation == ops::Activation::kRelu)
    pass.device.Run(ops::ReluBackward{gradient, output_, int64_t{rows_} * out});
  const ops::ConstTensor dy = gradient_rounding_.Forward(pass, gradient, rows_);
  if (input_gradient) {
    pass.device.Run(ops::Gemm{rows_, in, out, dy, false, pass.parameters.Operand(weight_),
                              options_.transposed, input_gradient, /*bias=*/{},
                              gelu_input ? ops::Activation::kGeluBackward : ops::Activation::kNone,
                              gelu_input});
  }
  float* dweight = pass.parameters.Gradient(weight_);
  float* dbias = pass.parameters.Gradient(bias_);
  if (sparse_input_.has_value()) {
    pass.device.Run(ops::SumRows{gradient, rows_, out, dbias});
    pass.device.Run(ops::Fill{dweight, int64_t{in} * out, 0});
    pass.device.Run(ops::SparseLinearBackward{*sparse_input_, gradient, out, dweight});
  } else if (options_.transposed) {
    ops::Gemm product{in, out, rows_, input_, true, dy, false, dweight};
    product.b_sums = dbias;
    pass.device.Run(product);
  } else {
    ops::Gemm product{out, in, rows_, dy, true, input_, false, dweight};
    product.a_sums = dbias;
    pass.device.Run(product);
  }
  pass.parameters.GradientDone(bias_);
  pass.parameters.GradientDone(weight_);
}

}  // namespace tandem
