// A network from features to logits, written once against Device.
#pragma once

#include "proto/plan.pb.h"
#include "worker/nn/parameters.h"

namespace tandem {

// Its calls only queue ops, and allocate nothing.
class Model {
 public:
  virtual ~Model() = default;

  virtual const Layout& layout() const = 0;

  // Returns the logits of up to a batch of rows. `input` must stay as it is until Backward.
  virtual float* Forward(ParameterView& parameters, const float* input, int rows) = 0;
  // Writes every parameter's gradient, given that of the last Forward's logits, which it
  // overwrites.
  virtual void Backward(ParameterView& parameters, float* logit_gradient) = 0;
};

}  // namespace tandem
