// The parts of Muon's step, apart from its products.
#pragma once

#include "kernels/ops/optimizer.h"
#include "kernels/ops/tensor.h"

namespace tandem::ops {

// Moves `mean` towards the gradient, which is multiplied by *gradient_scale first. `direction` is
// then Nesterov's look-ahead.
struct MuonMomentum {
  const float* gradient;
  const float* gradient_scale;
  int64_t n;
  float* mean;
  // 1 - momentum.
  float mean_rate;
  float* direction;
};

TANDEM_OP int64_t Items(const MuonMomentum& op) { return op.n; }
TANDEM_OP void Apply(const MuonMomentum& op, int64_t i) {
  const float gradient = op.gradient[i] * *op.gradient_scale;
  const float mean = FlushTiny(op.mean[i] + op.mean_rate * (gradient - op.mean[i]));
  op.mean[i] = mean;
  op.direction[i] = mean + op.mean_rate * (gradient - mean);
}

// *factor = 1 over the norm in SumSquares's `lanes`, or over 1e-7 if that is more.
struct InverseNorm {
  const float* lanes;
  float* factor;
};

TANDEM_OP int64_t Items(const InverseNorm& /*op*/) { return 1; }
TANDEM_OP void Apply(const InverseNorm& op, int64_t /*item*/) {
  *op.factor = static_cast<float>(1 / Max(NormOfLanes(op.lanes), 1e-7));
}

// y = *factor * x, for a factor that brings the norm to 1. A result that is too small to matter
// beside that norm becomes 0, since products of such values would be denormal, and slow.
struct Normalize {
  const float* x;
  const float* factor;
  Tensor y;
  int64_t n;

  DType type() const { return y.type; }
};

TANDEM_OP int64_t Items(const Normalize& op) { return op.n; }
template <typename T>
TANDEM_OP void Apply(const Typed<Normalize, T>& op, int64_t i) {
  const float value = *op.factor * op.x[i];
  op.Of(op.y)[i] = Narrow<T>(fabsf(value) < 1e-12F ? 0.0F : value);
}

// out = 3.4445 I - 4.775 gram + 2.0315 out, where `out` holds the square of `gram`. Multiplying a
// matrix by that polynomial of its Gram matrix moves its singular values towards 1. The
// coefficients are those of Jordan et al., 2024. `size` is at most 46,340.
struct NewtonSchulzPolynomial {
  ConstTensor gram;
  Tensor out;
  int size;

  DType type() const { return out.type; }
};

TANDEM_OP int64_t Items(const NewtonSchulzPolynomial& op) { return int64_t{op.size} * op.size; }
template <typename T>
TANDEM_OP void Apply(const Typed<NewtonSchulzPolynomial, T>& op, int64_t i) {
  // The quotient is exact in fp64, which vectorises where an integer remainder does not.
  const auto index = static_cast<int32_t>(i);
  const auto row = static_cast<int32_t>(static_cast<double>(index) / (op.size + 1));
  const float identity = row * (op.size + 1) == index ? 3.4445F : 0.0F;
  op.Of(op.out)[i] =
      Narrow<T>(identity - 4.775F * Widen(op.Of(op.gram)[i]) + 2.0315F * Widen(op.Of(op.out)[i]));
}

// weights = decay * weights - rate * direction
struct MuonUpdate {
  float* weights;
  ConstTensor direction;
  int64_t n;
  float decay;
  float rate;

  DType type() const { return direction.type; }
};

TANDEM_OP int64_t Items(const MuonUpdate& op) { return op.n; }
template <typename T>
TANDEM_OP void Apply(const Typed<MuonUpdate, T>& op, int64_t i) {
  op.weights[i] = op.decay * op.weights[i] - op.rate * Widen(op.Of(op.direction)[i]);
}

}  // namespace tandem::ops
