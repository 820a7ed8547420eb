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

  // `op` is one that ops::IsProduct. With `bf16` its inputs may be rounded to that.
  absl::Status Run(const ops::Op& op, bool bf16);

 private:
  class Primitives;

  int threads_;
  std::unique_ptr<Primitives> primitives_;
};

}  // namespace tandem::cpu
