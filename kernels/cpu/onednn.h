// Runs the heavy ops through oneDNN. A primitive is made the first time a shape is seen, and kept.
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

  absl::Status Run(const ops::Gemm& op);

 private:
  class Primitives;

  int threads_;
  std::unique_ptr<Primitives> primitives_;
};

}  // namespace tandem::cpu
