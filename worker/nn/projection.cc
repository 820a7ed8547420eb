#include "worker/nn/projection.h"

namespace tandem {

void Project(Pass& pass, int rows, int out, int in, ops::ConstTensor input, ops::ConstTensor weight,
             ops::Tensor output, ops::ConstTensor bias, ops::ConstTensor addend) {
  if (rows == 1 && input.type == ops::DType::kFp32 && !pass.training) {
    pass.device.Run(ops::MatrixVector{weight, input.As<float>(), output, bias, addend, out, in});
  } else {
    pass.device.Run(
        ops::Gemm{rows, out, in, input, false, weight, true, output, bias, {}, {}, addend});
  }
}

Projection::Projection(const std::string& prefix, const Options& options, const Builder& builder)
    : options_(options),
      weight_(prefix + "weight", {options.out, options.in}, options.init, options.frozen_type,
              builder) {
  if (weight_.trained()) builder.layout.mutable_tensors(weight_.tensor())->set_hidden(true);
  if (options.bias) {
    bias_ = Weight(prefix + "bias", {options.out}, {},
                   weight_.trained() ? std::nullopt : std::optional(builder.type), builder);
  }
  if (options.rank == 0) return;
  // As in PEFT, the adapter starts by adding nothing.
  adapter_ = {
      Weight(prefix + "lora_A.weight", {options.rank, options.in}, FanInInit(options.in),
             std::nullopt, builder),
      Weight(prefix + "lora_B.weight", {options.out, options.rank}, {}, std::nullopt, builder),
      builder.NewActivations(options.rank)};
}

void Projection::PrepareBackward(Pass& pass, ops::ConstTensor input, int rows) {
  input_ = input;
  rows_ = rows;
  if (!adapter_.has_value()) return;
  Project(pass, rows, options_.rank, options_.in, input, adapter_->down.Operand(pass),
          adapter_->inner);
  pass.device.Run(ops::Multiply{adapter_->inner, options_.scale, int64_t{rows} * options_.rank});
}

void Projection::Forward(Pass& pass, ops::ConstTensor input, int rows, ops::Tensor output,
                         ops::ConstTensor addend) {
  PrepareBackward(pass, input, rows);
  const ops::ConstTensor weight = weight_.Operand(pass);
  Project(pass, rows, options_.out, options_.in, input, weight, output,
          bias_.has_value() ? bias_->Operand(pass) : ops::ConstTensor(), addend);
  if (!adapter_.has_value()) return;
  Project(pass, rows, options_.out, options_.rank, adapter_->inner, adapter_->up.Operand(pass),
          output, {}, output);
}

void Projection::Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient,
                          bool accumulate) {
  ops::Gemm back{rows_, options_.in,           options_.out, gradient,
                 false, weight_.Operand(pass), false,        input_gradient};
  if (accumulate) back.addend = input_gradient;
  pass.device.Run(back);
  if (adapter_.has_value()) AdapterBackward(pass, *adapter_, gradient, input_gradient);
  if (!weight_.trained()) return;
  ops::Gemm product{options_.out, options_.in, rows_, gradient,
                    true,         input_,      false, weight_.Gradient(pass)};
  if (bias_.has_value()) product.a_sums = bias_->Gradient(pass);
  pass.device.Run(product);
  if (bias_.has_value()) bias_->GradientDone(pass);
  weight_.GradientDone(pass);
}

void Projection::AdapterBackward(Pass& pass, const Adapter& adapter, ops::ConstTensor gradient,
                                 ops::Tensor input_gradient) const {
  Device& device = pass.device;
  const auto& [down, up, inner] = adapter;
  const int in = options_.in;
  const int out = options_.out;
  const int rank = options_.rank;
  device.Run(ops::Gemm{out, rank, rows_, gradient, true, inner, false, up.Gradient(pass)});
  up.GradientDone(pass);
  device.Run(ops::Gemm{rows_, rank, out, gradient, false, up.Operand(pass), false, inner});
  device.Run(ops::Multiply{inner, options_.scale, int64_t{rows_} * rank});
  device.Run(ops::Gemm{rank, in, rows_, inner, true, input_, false, down.Gradient(pass)});
  down.GradientDone(pass);
  ops::Gemm back{rows_, in, rank, inner, false, down.Operand(pass), false, input_gradient};
  back.addend = input_gradient;
  device.Run(back);
}

}  // namespace tandem
