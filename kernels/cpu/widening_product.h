// A product of fp32 activations and weights of either type, in fp32. The weights are packed a panel
// at a time, and bf16 ones widened, so no fp32 copy of them is ever in memory.
#pragma once

#include <vector>

#include "kernels/ops/linear.h"

namespace tandem::cpu {

class WideningProduct {
 public:
  // `op` is a bare product, as ops::BareProduct gives.
  void Run(const ops::Gemm& op, int threads);

 private:
  std::vector<float> panels_;
};

}  // namespace tandem::cpu
