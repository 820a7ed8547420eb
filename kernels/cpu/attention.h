// Attention on the CPU: each thread runs kernels/ops/blockwise_attention.h on one unit at a time,
// with matrices that stay in its cache.
#pragma once

#include <vector>

#include "kernels/ops/attention.h"

namespace tandem::cpu {

// Not thread-safe. It keeps its buffer, so it allocates only for a larger shape than before.
class AttentionRunner {
 public:
  void Run(const ops::Attention& op, int threads);
  void Run(const ops::AttentionBackward& op, int threads);

 private:
  std::vector<float> scratch_;
};

}  // namespace tandem::cpu
