// A transformer's linear map, whose weights may be frozen beside a low-rank adapter (LoRA):
//
//   y = x * weight' + bias + scale * x * lora_A' * lora_B'
//
// Unlike a Linear it has no activation, and its caller says where its output goes.
#pragma once

#include <optional>
#include <string>

#include "worker/nn/weight.h"

namespace tandem {

class Projection {
 public:
  struct Options {
    int in;
    int out;
    bool bias = false;
    Init init;
    // Of the weight, if it is frozen.
    std::optional<ops::DType> frozen_type;
    // 0 for no adapter.
    int rank = 0;
    float scale = 1;
  };

  // Its tensors are PREFIXweight, PREFIXbias, PREFIXlora_A.weight and PREFIXlora_B.weight.
  Projection(const std::string& prefix, const Options& options, const Builder& builder);

  // `addend`, if it is given, is added to the output.
  void Forward(Pass& pass, ops::ConstTensor input, int rows, ops::Tensor output,
               ops::ConstTensor addend = {});
  // The part of Forward that Backward depends on.
  void PrepareBackward(Pass& pass, ops::ConstTensor input, int rows);
  // With `accumulate` it adds to `input_gradient`.
  void Backward(Pass& pass, ops::ConstTensor gradient, ops::Tensor input_gradient, bool accumulate);

 private:
  struct Adapter {
    Weight down;
    Weight up;
    // scale * x * lora_A', and in the backward pass the gradient of x * lora_A'.
    ops::Tensor inner;
  };

  void AdapterBackward(Pass& pass, const Adapter& adapter, ops::ConstTensor gradient,
                       ops::Tensor input_gradient) const;

  Options options_;
  Weight weight_;
  std::optional<Weight> bias_;
  std::optional<Adapter> adapter_;
  ops::ConstTensor input_;
  int rows_ = 0;
};

// Queues output[rows, out] = input[rows, in] * weight[out, in]' + bias + addend.
void Project(Pass& pass, int rows, int out, int in, ops::ConstTensor input, ops::ConstTensor weight,
             ops::Tensor output, ops::ConstTensor bias = {}, ops::ConstTensor addend = {});

}  // namespace tandem
