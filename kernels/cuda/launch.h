// The CUDA kernels, behind declarations that an ordinary compiler can read.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/ops/ops.h"

namespace tandem::cuda {

// Queues `op` on `stream`. For a Gemm that is only the epilogue, on the product that is in `c`.
cudaError_t Launch(const ops::Op& op, cudaStream_t stream);

}  // namespace tandem::cuda
