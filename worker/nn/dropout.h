// Dropout. It keeps no mask, but draws the same one again.
#pragma once

#include "worker/nn/model.h"

namespace tandem {

class Dropout {
 public:
  explicit Dropout(float rate) : rate_(rate) {}

  // Draws a mask for this pass. Outside training it drops nothing.
  const ops::DropoutMask& Draw(Pass& pass) {
    return mask_ = {pass.training ? rate_ : 0, pass.masks++, pass.state};
  }
  bool active() const { return mask_.rate > 0; }

  // Applies the mask to values or to their gradient. Returns `out`, which may be `in`; or `in`, if
  // nothing is dropped.
  ops::Tensor Apply(Pass& pass, ops::Tensor in, ops::Tensor out, int64_t n) const {
    if (!active()) return in;
    pass.device.Run(ops::Dropout{in, out, n, mask_});
    return out;
  }

 private:
  float rate_;
  ops::DropoutMask mask_;
};

}  // namespace tandem
