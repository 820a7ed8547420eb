// Runs products and convolutions through oneDNN. A primitive is made the first time a shape is
// seen, and kept.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "kernels/ops/ops.h"

namespace tandem::cpu {

// Not thread-safe.
class OneDnn {
 public:
  explicit OneDnn(int threads);
  ~OneDnn();

  // Whether the processor has instructions that multiply bf16.
  static bool HasBf16();

  // `op` is a convolution, or a Gemm with at most a bias, a ReLU and its own output as the addend.
  // A processor without HasBf16() computes on fp32 copies of bf16 tensors.
  absl::Status Run(const ops::Op& op);

 private:
  class Primitives;

  int threads_;
  std::unique_ptr<Primitives> primitives_;
};

}  // namespace tandem::cpu
