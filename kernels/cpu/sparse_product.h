// Matrix products that skip the zeros of their left input. What a ReLU puts out is mostly zeros,
// and so is the gradient that passes back through it, which a BLAS multiplies all the same.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/ops/linear.h"

namespace tandem::cpu {

// Not thread-safe. It keeps its buffers, so it allocates only for a larger shape than before.
class SparseProduct {
 public:
  // The left input without its zeros. Its columns are cut into blocks, and a run is what one row
  // has in one block.
  struct Runs {
    // For each block and row, where the run starts and ends in the two arrays below.
    std::vector<int32_t> bounds;
    std::vector<float> values;
    // Where each value's partner row starts in a packed block of the right input.
    std::vector<int32_t> offsets;
  };

  // Whether this beats a dense product, judging by the shape and a sample of `a`.
  static bool Suits(const ops::Gemm& op, int threads);

  // `op` is in fp32, has at most a bias and a ReLU, and `op.n` is a multiple of 16. Zero times
  // infinity or NaN counts as zero.
  void Run(const ops::Gemm& op, int threads);

 private:
  Runs runs_;
};

}  // namespace tandem::cpu
