// Tandem's own CUDA kernels, behind declarations that an ordinary compiler can read. Each call
// queues its op, and leaves any error for cudaGetLastError.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/ops/blockwise_attention.h"
#include "kernels/ops/ops.h"

namespace tandem::cuda {

// The floats of scratch space that sums of columns need.
inline constexpr int64_t kPartialSums = 1 << 20;

// `op` is not one that ops::UsesLibrary.
void Launch(const ops::Op& op, cudaStream_t stream, float* partial_sums);

void Launch(const ops::CopyHeads& op, cudaStream_t stream);
void Launch(const ops::BlockSoftmax& op, cudaStream_t stream);
void Launch(const ops::BlockSoftmaxBackward& op, cudaStream_t stream);

// Writes the seed of a part of the mask to `out`, for a library that draws its own mask.
struct WriteSeed {
  ops::DropoutMask mask;
  int part;
  int64_t* out;
};
void Launch(const WriteSeed& op, cudaStream_t stream);

}  // namespace tandem::cuda
