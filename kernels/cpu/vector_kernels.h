// Runs ops on host memory with the best instruction set that the processor has. Shards call this
// directly; workers reach it through the CPU device, which gives matrix products to oneDNN.
#pragma once

#include <cstdint>

#include "kernels/ops/ops.h"

namespace tandem::cpu {

// `op` is not one that ops::UsesLibrary. The result does not depend on `threads` or on the
// instruction set.
void RunVectorized(const ops::Op& op, int threads = 1);

// Whether the EncodedBytes(format, n) bytes at `bytes` are safe to decode and hold finite values.
bool IsValidEncoding(const ops::Format& format, const uint8_t* bytes, int64_t n);

// As in "AVX2".
const char* InstructionSet();

}  // namespace tandem::cpu
