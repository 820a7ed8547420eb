// cuDNN's fused attention, for one shape in bf16. It is in a shared library of its own, since
// cuDNN's front end links cuDNN directly. The emulated GPU has another implementation.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/ops/attention.h"

namespace tandem::cuda {

class Sdpa {
 public:
  struct Scratch {
    void* workspace;
    // With dropout: the seed of cuDNN's generator, and an offset into its sequence.
    int64_t* seed;
    int64_t* offset;
    // With documents: what WriteDocumentBias has written.
    ops::Bf16* bias;
  };

  virtual ~Sdpa() = default;

  virtual size_t workspace_bytes() const = 0;
  // These queue the op on the stream of the handle that made this.
  virtual absl::Status Run(const ops::Attention& op, const Scratch& scratch) = 0;
  virtual absl::Status Run(const ops::AttentionBackward& op, const Scratch& scratch) = 0;
};

}  // namespace tandem::cuda

// Gives an error if cuDNN has no repeatable kernels for both passes.
extern "C" void TandemNewSdpa(cudnnHandle_t handle, const tandem::ops::AttentionShape& shape,
                              float dropout, bool documents,
                              absl::StatusOr<std::unique_ptr<tandem::cuda::Sdpa>>* result);
