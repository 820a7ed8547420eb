// The memory traffic of the ops of a training step, from their arguments.
#pragma once

#include <cstdint>

#include "kernels/ops/ops.h"

namespace tandem {

struct OpTraffic {
  const char* kind;
  // Each tensor counts once for being read and once for being written. Those with only a value for
  // each row or channel do not count.
  int64_t bytes;
};

// Products and convolutions have none, nor have the ops of rounds and of sparse models.
OpTraffic TrafficOf(const ops::Op& op);

// Whether every matrix starts, and has all its rows start, at a multiple of 16 bytes.
bool IsAligned(const ops::Gemm& op);

}  // namespace tandem
