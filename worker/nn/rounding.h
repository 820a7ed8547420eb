// Takes fp32 values, such as a batch's features, into a model's own type.
#pragma once

#include "worker/nn/model.h"

namespace tandem {

class Rounding {
 public:
  // For rows of `width` values.
  Rounding(int64_t width, const Builder& builder)
      : width_(width),
        copy_(builder.type == ops::DType::kFp32 ? ops::Tensor() : builder.NewActivations(width)) {}

  // In an fp32 model this returns `values`.
  ops::ConstTensor Forward(Pass& pass, ops::ConstTensor values, int rows) const {
    if (values.type == copy_.type) return values;
    pass.device.Run(ops::Cast{values, copy_, rows * width_});
    return copy_;
  }

 private:
  int64_t width_;
  ops::Tensor copy_;
};

}  // namespace tandem
