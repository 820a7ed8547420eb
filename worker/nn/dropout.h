// Dropout. It keeps no mask, but draws the same one again.
#pragma once

#include "worker/nn/model.h"

namespace tandem {

class Dropout {
 public:
  explicit Dropout(float rate) : rate_(rate) {}

  // Draws a mask for this pass. Outside training it drops nothing.
  void Draw(Pass& pass) {
    active_ = pass.training && rate_ > 0;
    seed_ = static_cast<uint32_t>(pass.seed = ops::SubSeed(pass.seed, 0));
  }

  // Applies the mask to values or to their gradient. Returns `out`, which may be `in`; or `in`, if
  // nothing is dropped.
  float* Apply(Pass& pass, float* in, float* out, int64_t n) const {
    if (!active_) return in;
    pass.device.Run(ops::Dropout{in, out, n, rate_, seed_});
    return out;
  }

 private:
  float rate_;
  bool active_ = false;
  uint32_t seed_ = 0;
};

}  // namespace tandem
