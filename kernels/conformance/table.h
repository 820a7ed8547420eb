// The one table of cases on which every back end is compared, gradient-checked and timed.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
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

// What a case needs of a device. A worker checks only the suites that its job will use, so that it
// loads no library without need.
enum class Suite : uint8_t {
  // Buffers, optimizers and codecs: all that a worker with a model of its own runs.
  kRounds,
  // The other ops that need no library.
  kLayers,
  kProducts,
  kConvolutions,
  kAttention,
};
using Suites = std::set<Suite>;

// The suite that checks an op of a model.
Suite SuiteOf(const ops::Op& op);

struct Case {
  std::string name;
  // The largest difference allowed, as a share of the buffer's largest magnitude. With 0 the bits
  // must be equal, as they must for every op that keeps replicas identical.
  double tolerance;
  std::function<Program(Workspace&)> build;
  Suite suite = Suite::kRounds;
  // At the size of real work, for timing. The check at a worker's start-up skips these.
  bool large = false;
  // The precision that the device must be set to. In bf16 the case's tensors have that type.
  Precision precision = Precision::kFp32;

  ops::DType type() const {
    return precision == Precision::kBf16 ? ops::DType::kBf16 : ops::DType::kFp32;
  }
};

std::vector<Case> Table();

// The same case at a lower precision. No ReLU in it may read a rounded result, since a device that
// rounds otherwise could end on the other side of the kink.
Case AtPrecision(Precision precision, Case test);

}  // namespace tandem::conformance
