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

// out = (x - y) + out_scale * out
struct AddDifference {
  float* out;
  float out_scale;
  const float* x;
  const float* y;
  int64_t n;
};

TANDEM_OP int64_t Items(const AddDifference& op) { return op.n; }
TANDEM_OP void Apply(const AddDifference& op, int64_t i) {
  op.out[i] = (op.x[i] - op.y[i]) + op.out_scale * op.out[i];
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
