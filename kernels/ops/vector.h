// Element-wise ops on flat buffers.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

// out = value
struct Fill {
  float* out;
  int64_t n;
  float value;
};

TANDEM_OP int64_t Items(const Fill& op) { return op.n; }
TANDEM_OP void Apply(const Fill& op, int64_t i) { op.out[i] = op.value; }

// out = x + y_scale * y. `out` may be either input.
struct AddScaled {
  float* out;
  const float* x;
  const float* y;
  float y_scale;
  int64_t n;
};

TANDEM_OP int64_t Items(const AddScaled& op) { return op.n; }
TANDEM_OP void Apply(const AddScaled& op, int64_t i) { op.out[i] = op.x[i] + op.y_scale * op.y[i]; }

// out = scale * x. `out` may be the input.
struct Scale {
  float* out;
  const float* x;
  float scale;
  int64_t n;
};

TANDEM_OP int64_t Items(const Scale& op) { return op.n; }
TANDEM_OP void Apply(const Scale& op, int64_t i) { op.out[i] = op.scale * op.x[i]; }

// Moves a worker's steps from its weights into its residual, in one pass:
//
//   residual = (weights - global_weights) + residual_scale * residual
//   weights = global_weights + keep * residual
struct TakeSteps {
  float* residual;
  float residual_scale;
  float* weights;
  const float* global_weights;
  float keep;
  int64_t n;
};

TANDEM_OP int64_t Items(const TakeSteps& op) { return op.n; }
TANDEM_OP void Apply(const TakeSteps& op, int64_t i) {
  const float global = op.global_weights[i];
  const float residual = FlushTiny((op.weights[i] - global) + op.residual_scale * op.residual[i]);
  op.residual[i] = residual;
  op.weights[i] = global + op.keep * residual;
}

// values = factor * values, for a factor that is applied again and again.
struct Decay {
  float* values;
  float factor;
  int64_t n;
};

TANDEM_OP int64_t Items(const Decay& op) { return op.n; }
TANDEM_OP void Apply(const Decay& op, int64_t i) {
  op.values[i] = FlushTiny(op.factor * op.values[i]);
}

inline constexpr int64_t kValuesPerSign = 2048;

// A pseudo-random 1 or -1, which is the same within each run of kValuesPerSign indices.
TANDEM_OP float SignOfRun(int64_t i) {
  return Uniform(/*seed=*/1, static_cast<uint32_t>(i / kValuesPerSign)) < 0.5F ? -1.0F : 1.0F;
}

// With d = (x - y) - z_scale * z: sums[j] and squares[j] are the sums of
// SignOfRun(position + i) * d[i] and of d[i]^2 over i = j mod `lanes`, in ascending order.
struct SumDifferences {
  const float* x;
  const float* y;
  const float* z;
  float z_scale;
  int64_t n;
  float* sums;
  float* squares;
  int64_t lanes;
  // Where the values start in a longer run, at a multiple of kValuesPerSign.
  int64_t position = 0;
};

TANDEM_OP float DifferenceAt(const SumDifferences& op, int64_t i) {
  return (op.x[i] - op.y[i]) - op.z_scale * op.z[i];
}
TANDEM_OP int64_t Items(const SumDifferences& op) { return op.lanes; }
TANDEM_OP void Apply(const SumDifferences& op, int64_t lane) {
  float sum = 0;
  float squares = 0;
  for (int64_t i = lane; i < op.n; i += op.lanes) {
    const float difference = DifferenceAt(op, i);
    sum += SignOfRun(op.position + i) * difference;
    squares += difference * difference;
  }
  op.sums[lane] = sum;
  op.squares[lane] = squares;
}

// A larger magnitude counts as infinite. That leaves room to add updates without overflow.
inline constexpr float kLargestValue = 1e30F;

// Sets *flag to 1 if any value is NaN or beyond kLargestValue, and otherwise leaves it alone.
struct FlagNonFinite {
  const float* values;
  int64_t n;
  int32_t* flag;
};

TANDEM_OP int64_t Items(const FlagNonFinite& op) { return op.n; }
TANDEM_OP void Apply(const FlagNonFinite& op, int64_t i) {
  if (!(fabsf(op.values[i]) <= kLargestValue)) *op.flag = 1;
}

}  // namespace tandem::ops
