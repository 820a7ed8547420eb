// What changes from one training pass to the next. It lives in device memory, so that the ops of
// two passes are equal and a GPU can replay them as a graph.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

struct PassState {
  // Of the pass's dropout masks.
  uint64_t seed;
  // The worker's count of steps, modulo 2^32.
  uint32_t step;
};

struct SetPassState {
  PassState* out;
  PassState value;
};

TANDEM_OP int64_t Items(const SetPassState& /*op*/) { return 1; }
TANDEM_OP void Apply(const SetPassState& op, int64_t /*item*/) {
  op.out->seed = op.value.seed;
  op.out->step = op.value.step;
}

// The pass's mask number `index`. With a `rate` of 0 it keeps everything, and needs no `pass`.
struct DropoutMask {
  float rate = 0;
  uint32_t index = 0;
  const PassState* pass = nullptr;

  // A mask has any number of independent parts.
  TANDEM_OP uint64_t SeedOf(int64_t part) const {
    return SubSeed(SubSeed(pass->seed, index), part);
  }
  // What element i of a part is multiplied by: 0, or what keeps the mean.
  TANDEM_OP float Factor(uint64_t seed, int64_t i) const {
    return Uniform(static_cast<uint32_t>(seed), static_cast<uint32_t>(i)) < rate ? 0.0F
                                                                                 : 1 / (1 - rate);
  }
};

}  // namespace tandem::ops
