// Runs the heavy ops through oneDNN. A primitive is made the first time a shape is seen, and kept.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/ops/ops.h"

namespace tandem::cpu {

// Not thread-safe.
class OneDnn {
 public:
  explicit OneDnn(int threads);
  ~OneDnn();

  absl::Status Run(const ops::Gemm& op);
  absl::Status Run(const ops::BatchedGemm& op);
  absl::Status Run(const ops::Convolve& op);
  absl::Status Run(const ops::ConvolveBackwardInput& op);
  absl::Status Run(const ops::ConvolveBackwardWeight& op);

 private:
  class Primitives;

  absl::Status Guarded(absl::FunctionRef<void()> work) const;

  int threads_;
  std::unique_ptr<Primitives> primitives_;
};

}  // namespace tandem::cpu
