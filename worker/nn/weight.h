// One of a layer's tensors: a parameter that a pass's view holds, or a frozen one that the model
// holds itself.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "common/layout/layout.h"
#include "worker/nn/model.h"

namespace tandem {

class Weight {
 public:
  // The parameter with that index in the layout.
  explicit Weight(int tensor) : tensor_(tensor) {}

  // It is frozen if there is a `frozen_type`.
  Weight(const std::string& name, std::initializer_list<int64_t> shape, Init init,
         std::optional<ops::DType> frozen_type, const Builder& builder)
      : tensor_(AddTensor(frozen_type.has_value() ? builder.frozen->layout : builder.layout, name,
                          shape, init)),
        trained_(!frozen_type.has_value()) {
    if (trained_) return;
    frozen_ = builder.frozen->values.emplace_back(
        builder.arena.NewTensor(*frozen_type, TensorSize(builder.frozen->layout.tensors(tensor_))));
  }

  bool trained() const { return trained_; }
  int tensor() const { return tensor_; }

  // These are as in ParameterView. Values needs a weight in fp32, and the last two a trained one.
  const float* Values(Pass& pass) const { return Stored(pass).As<float>(); }
  ops::ConstTensor Operand(Pass& pass) const {
    return trained_ ? pass.parameters.Operand(tensor_) : frozen_;
  }
  float* Gradient(Pass& pass) const { return pass.parameters.Gradient(tensor_); }
  void GradientDone(Pass& pass) const { pass.parameters.GradientDone(tensor_); }
  // The values in whichever type they are kept.
  ops::ConstTensor Stored(Pass& pass) const {
    return trained_ ? pass.parameters.Values(tensor_) : frozen_;
  }

 private:
  int tensor_;
  bool trained_ = true;
  ops::ConstTensor frozen_;
};

}  // namespace tandem
