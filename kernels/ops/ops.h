// Every op that a device runs. To add one, write its struct with Items and Apply, list it here, and
// give it a row in kernels/conformance. A back end needs code of its own only to run it faster.
#pragma once

#include <type_traits>
#include <variant>

#include "kernels/ops/activation.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/batch_norm.h"
#include "kernels/ops/codec.h"
#include "kernels/ops/convolution.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/factors.h"
#include "kernels/ops/generation.h"
#include "kernels/ops/layer_norm.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/loss.h"
#include "kernels/ops/muon.h"
#include "kernels/ops/optimizer.h"
#include "kernels/ops/ordered_gemm.h"
#include "kernels/ops/pooling.h"
#include "kernels/ops/rms_norm.h"
#include "kernels/ops/rotary.h"
#include "kernels/ops/vector.h"

namespace tandem::ops {

using AnyOp = std::variant<
    // Buffers, optimizers and codecs.
    Fill, Scale, AddScaled, TakeSteps, Decay, SumDifferences, FlagNonFinite, SumSquares, ClipFactor,
    Sgd, MomentumSgd, AdamW, Encode, DecodeAdd,
    // Muon.
    MuonMomentum, InverseNorm, Normalize, OrderedGemm, NewtonSchulzPolynomial, MuonUpdate,
    // Linear layers, activations and losses.
    SetPassState, Cast, Add, Gemm, AddBias, SparseLinear, SparseLinearBackward, SumRows,
    ReluBackward, Gelu, GeluBackward, Dropout, SoftmaxCrossEntropy, LogisticLoss, SquaredError,
    // Images.
    Transpose, Convolve, ConvolveBackwardInput, ConvolveBackwardWeight, MaxPool, MaxPoolBackward,
    MeanPool, MeanPoolBackward, ChannelSums, BatchNormStatistics, BatchNormScale, BatchNormApply,
    ChannelGradientSums, BatchNormGradients, BatchNormBackward,
    // Sequences.
    Embed, EmbedBackward, LayerNorm, LayerNormBackward, LayerNormGradients, Attention,
    AttentionBackward,
    // The Llama family.
    LookUp, RmsNorm, RmsNormBackward, RmsNormGradient, RotaryAngles, Rotate, SwiGlu, SwiGluBackward,
    Multiply, MatrixVector, CachedAttention,
    // Embedding tables.
    Interact, GatherFactors, InteractBackward>;

// A struct of its own, so that a header can name it without including every op.
struct Op : AnyOp {
  using AnyOp::AnyOp;
};

template <typename T>
concept IsConvolution = std::is_same_v<T, Convolve> || std::is_same_v<T, ConvolveBackwardInput> ||
                        std::is_same_v<T, ConvolveBackwardWeight>;

template <typename T>
concept IsAttention = std::is_same_v<T, Attention> || std::is_same_v<T, AttentionBackward>;

// The ops whose Apply is only their definition. Real back ends run them on a library.
template <typename T>
concept UsesLibrary = std::is_same_v<T, Gemm> || IsConvolution<T> || IsAttention<T>;

// Calls visit(the op's own struct, specialised).
template <typename Visit>
void VisitOp(const Op& op, Visit&& visit) {
  std::visit([&](const auto& alternative) { Specialize(alternative, visit); }, op);
}

}  // namespace tandem::ops
