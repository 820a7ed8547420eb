// The CUDA kernels, behind declarations that an ordinary compiler can read.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/ops/ops.h"

namespace tandem::cuda {

// Queues `op` on `stream`. For products and convolutions that is only what follows the library's
// work.
cudaError_t Launch(const ops::Op& op, cudaStream_t stream);

}  // namespace tandem::cuda
