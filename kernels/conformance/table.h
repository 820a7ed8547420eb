// The one table of cases on which every back end is compared, gradient-checked and timed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/conformance/workspace.h"
#include "kernels/ops/ops.h"

namespace tandem::conformance {

// Says that a program computes `gradient`, the derivative of its scalar `loss` by `input`.
struct Derivative {
  float* input;
  const float* gradient;
  int64_t n;
};

struct Program {
  std::vector<ops::Op> ops;
  // For gradient checks: the loss is the mean of `rows` scores.
  const ops::RowScore* scores = nullptr;
  int rows = 0;
  std::vector<Derivative> derivatives;
};

struct Case {
  std::string name;
  // The largest difference allowed, as a share of the buffer's largest magnitude. With 0 the bits
  // must be equal, as they must for every op that keeps replicas identical.
  double tolerance;
  std::function<Program(Workspace&)> build;
  // At the size of real work, for timing. The check at a worker's start-up skips these.
  bool large = false;
  // Only products and convolutions, none of which reads another's result. These also show whether a
  // lower precision works.
  bool products = false;
};

std::vector<Case> Table();

}  // namespace tandem::conformance
