// Every op that a device runs. To add one, write its struct with Items and Apply, list it here, and
// give it a row in kernels/conformance. A back end needs code of its own only to run it faster.
#pragma once

#include <type_traits>
#include <variant>

#include "kernels/ops/activation.h"
#include "kernels/ops/batch_norm.h"
#include "kernels/ops/codec.h"
#include "kernels/ops/convolution.h"
#include "kernels/ops/factors.h"
#include "kernels/ops/layer_norm.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/loss.h"
#include "kernels/ops/optimizer.h"
#include "kernels/ops/pooling.h"
#include "kernels/ops/sequence.h"
#include "kernels/ops/vector.h"

namespace tandem::ops {

using Op = std::variant<
    // Buffers, optimizers and codecs.
    Fill, Scale, AddScaled, AddDifference, FlagNonFinite, SumSquares, ClipFactor, Sgd, MomentumSgd,
    AdamW, Encode, DecodeAdd,
    // Linear layers, activations and losses.
    Gemm, BatchedGemm, SparseLinear, SparseLinearBackward, SumRows, ReluBackward, Gelu,
    GeluBackward, Dropout, SoftmaxCrossEntropy, LogisticLoss, SquaredError,
    // Images.
    Transpose, Convolve, ConvolveBackwardInput, ConvolveBackwardWeight, MaxPool, MaxPoolBackward,
    MeanPool, MeanPoolBackward, ChannelSums, BatchNormStatistics, BatchNormScale, BatchNormApply,
    BatchNormGradients, BatchNormBackward,
    // Sequences.
    Embed, EmbedBackward, LayerNorm, LayerNormBackward, CausalSoftmax, CausalSoftmaxBackward,
    // Embedding tables.
    Interact, GatherFactors, InteractBackward>;

// The ops that real back ends give to a library.
template <typename Op>
concept IsProduct =
    std::is_same_v<Op, Gemm> || std::is_same_v<Op, BatchedGemm> || std::is_same_v<Op, Convolve> ||
    std::is_same_v<Op, ConvolveBackwardInput> || std::is_same_v<Op, ConvolveBackwardWeight>;

// Calls visit(the op's own struct, specialised).
template <typename Visit>
void VisitOp(const Op& op, Visit&& visit) {
  std::visit([&](const auto& alternative) { Specialize(alternative, visit); }, op);
}

}  // namespace tandem::ops
