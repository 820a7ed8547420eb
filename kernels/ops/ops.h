// Every op that a device runs. To add one, write its struct with Items and Apply, list it here, and
// give it a row in kernels/conformance. A back end needs code of its own only to run it faster.
#pragma once

#include <variant>

#include "kernels/ops/codec.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/loss.h"
#include "kernels/ops/optimizer.h"
#include "kernels/ops/vector.h"

namespace tandem::ops {

using Op = std::variant<Fill, AddScaled, AddDifference, FlagNonFinite, SumSquares, ClipFactor, Sgd,
                        MomentumSgd, AdamW, Gemm, ReluBackward, SumRows, SoftmaxCrossEntropy,
                        Encode, DecodeAdd>;

// Calls visit(the op's own struct, specialised).
template <typename Visit>
void VisitOp(const Op& op, Visit&& visit) {
  std::visit([&](const auto& alternative) { Specialize(alternative, visit); }, op);
}

}  // namespace tandem::ops
