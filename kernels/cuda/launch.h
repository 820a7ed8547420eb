// The CUDA kernels, behind declarations that an ordinary compiler can read.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/spread.h"

namespace tandem::cuda {

// Queues `op` on `stream`. For products and convolutions that is only what follows the library's
// work. `parts` has room for kParts floats.
cudaError_t Launch(const ops::Op& op, cudaStream_t stream, float* parts);
cudaError_t Launch(const Narrow& op, cudaStream_t stream);
cudaError_t Launch(const Widen& op, cudaStream_t stream);

}  // namespace tandem::cuda
