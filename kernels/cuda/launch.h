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

// Writes bias[tokens, length], which a library adds to the scores of attention so that no token
// sees an earlier document. `positions` is that of ops::Attention.
struct WriteDocumentBias {
  // Finite, since a softmax that goes block by block may first meet a block that is all hidden.
  static constexpr float kHidden = -65536;

  const int32_t* positions;
  int64_t tokens;
  int length;
  ops::Bf16* bias;

  bool Vectorizes() const { return length % ops::kVectorSize == 0; }
};
void Launch(const WriteDocumentBias& op, cudaStream_t stream);

}  // namespace tandem::cuda
