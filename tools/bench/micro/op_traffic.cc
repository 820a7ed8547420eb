#include "tools/bench/micro/op_traffic.h"

#include <variant>

namespace tandem {
namespace {

using ops::ConstTensor;

// Of n elements of each tensor that is present.
template <typename... Tensors>
int64_t Bytes(int64_t n, const Tensors&... tensors) {
  return n * ((ConstTensor(tensors) ? ops::SizeOf(ConstTensor(tensors).type) : 0) + ...);
}

// Of n elements of that many fp32 or int32 arrays.
int64_t Words(int64_t n, int arrays) { return 4 * n * arrays; }

constexpr char kActivations[] = "activations, dropout and residuals";
constexpr char kAttention[] = "attention";
constexpr char kEmbeddings[] = "embeddings";
constexpr char kLoss[] = "the loss";
constexpr char kNorms[] = "norms";
constexpr char kOptimizer[] = "the optimizer";
constexpr char kPooling[] = "pooling";
constexpr char kCopies[] = "rounding and copies";

template <typename Op>
OpTraffic Of(const Op& /*op*/) {
  return {"", 0};
}

OpTraffic Of(const ops::Scale& op) { return {kOptimizer, Words(op.n, 2)}; }
OpTraffic Of(const ops::AddScaled& op) { return {kOptimizer, Words(op.n, 3)}; }
OpTraffic Of(const ops::SumSquares& op) { return {kOptimizer, Words(op.n, 1)}; }
OpTraffic Of(const ops::Sgd& op) { return {kOptimizer, Words(op.step.n, 3)}; }
OpTraffic Of(const ops::MomentumSgd& op) { return {kOptimizer, Words(op.step.n, 5)}; }
OpTraffic Of(const ops::AdamW& op) { return {kOptimizer, Words(op.step.n, 7)}; }
OpTraffic Of(const ops::MuonMomentum& op) { return {kOptimizer, Words(op.n, 4)}; }
OpTraffic Of(const ops::Normalize& op) { return {kOptimizer, Bytes(op.n, op.x, op.y)}; }
OpTraffic Of(const ops::NewtonSchulzPolynomial& op) {
  return {kOptimizer, 3 * Bytes(Items(op), op.out)};
}
OpTraffic Of(const ops::MuonUpdate& op) {
  return {kOptimizer, Words(op.n, 2) + Bytes(op.n, op.direction)};
}

OpTraffic Of(const ops::Cast& op) { return {kCopies, Bytes(op.n, op.x, op.y)}; }
OpTraffic Of(const ops::Transpose& op) { return {kCopies, Bytes(Items(op) * op.rows, op.x, op.y)}; }

OpTraffic Of(const ops::Add& op) { return {kActivations, Bytes(op.n, op.x, op.y, op.y)}; }
OpTraffic Of(const ops::Dropout& op) { return {kActivations, Bytes(op.n, op.x, op.y)}; }
OpTraffic Of(const ops::Gelu& op) { return {kActivations, Bytes(op.n, op.x, op.y)}; }
OpTraffic Of(const ops::GeluBackward& op) { return {kActivations, 3 * Bytes(op.n, op.x)}; }
OpTraffic Of(const ops::ReluBackward& op) { return {kActivations, 3 * Bytes(op.n, op.output)}; }
OpTraffic Of(const ops::SumRows& op) {
  return {"sums of rows", Bytes(op.rows * op.columns, op.values)};
}

OpTraffic Of(const ops::SoftmaxCrossEntropy& op) {
  return {kLoss, 2 * Bytes(int64_t{op.scoring.rows} * op.classes, op.scoring.outputs)};
}

OpTraffic Of(const ops::MaxPool& op) {
  const ops::Window& w = op.window;
  return {kPooling,
          w.channels * (Bytes(w.InPixels() + w.OutPixels(), op.x) + Words(w.OutPixels(), 1))};
}
OpTraffic Of(const ops::MaxPoolBackward& op) { return Of(ops::MaxPool{op.window, op.dy, {}, {}}); }
OpTraffic Of(const ops::MeanPool& op) { return {kPooling, Bytes(Items(op) * op.pixels, op.x)}; }
OpTraffic Of(const ops::MeanPoolBackward& op) {
  return {kPooling, Bytes(Items(op) * op.channels, op.dx)};
}

OpTraffic Of(const ops::ChannelSums& op) {
  return {kNorms, Bytes(op.groups.rows * op.groups.channels, op.x)};
}
OpTraffic Of(const ops::ChannelGradientSums& op) {
  return {kNorms, Bytes(op.groups.rows * op.groups.channels, op.x, op.dy)};
}
OpTraffic Of(const ops::BatchNormApply& op) {
  return {kNorms, Bytes(op.rows * op.channels, op.x, op.shortcut, op.y)};
}
OpTraffic Of(const ops::BatchNormBackward& op) {
  return {kNorms, Bytes(op.rows * op.channels, op.x, op.dy, op.dx)};
}
OpTraffic Of(const ops::LayerNorm& op) { return {kNorms, Bytes(Items(op) * op.width, op.x, op.y)}; }
OpTraffic Of(const ops::LayerNormBackward& op) {
  return {kNorms, (op.accumulate ? 4 : 3) * Bytes(Items(op) * op.width, op.x)};
}
OpTraffic Of(const ops::LayerNormGradients& op) {
  return {kNorms, Bytes(int64_t{op.rows} * op.width, op.x, op.dy)};
}

OpTraffic Of(const ops::RmsNorm& op) { return {kNorms, Bytes(Items(op) * op.width, op.x, op.y)}; }
OpTraffic Of(const ops::RmsNormBackward& op) {
  return {kNorms, (op.accumulate ? 4 : 3) * Bytes(Items(op) * op.width, op.x)};
}
OpTraffic Of(const ops::RmsNormGradient& op) {
  return {kNorms, Bytes(int64_t{op.rows} * op.width, op.x, op.dy)};
}
OpTraffic Of(const ops::SwiGlu& op) { return {kActivations, 3 * Bytes(op.n, op.y)}; }
OpTraffic Of(const ops::SwiGluBackward& op) { return {kActivations, 5 * Bytes(op.n, op.dy)}; }
OpTraffic Of(const ops::Multiply& op) { return {kActivations, 2 * Bytes(op.n, op.y)}; }
OpTraffic Of(const ops::Rotate& op) {
  return {kAttention, Bytes(Items(op) * op.heads * op.head_size, op.x, op.y)};
}
OpTraffic Of(const ops::LookUp& op) {
  return {kEmbeddings, Bytes(Items(op) * op.width, op.table, op.y)};
}

OpTraffic Of(const ops::Embed& op) {
  return {kEmbeddings, Bytes(int64_t{op.tokens} * op.width, op.table, op.positions, op.y)};
}
OpTraffic Of(const ops::EmbedBackward& op) {
  return {kEmbeddings, Bytes(int64_t{op.tokens} * op.width, op.dy, op.dtable, op.dtable)};
}

OpTraffic Of(const ops::Attention& op) {
  const ops::AttentionShape& s = op.shape;
  return {kAttention, Bytes(s.Tokens() * (s.InputWidth() + s.OutputWidth()), op.qkv)};
}
OpTraffic Of(const ops::AttentionBackward& op) { return {kAttention, 2 * Of(op.forward).bytes}; }

}  // namespace

OpTraffic TrafficOf(const ops::Op& op) {
  return std::visit([](const auto& own) { return Of(own); }, op);
}

bool IsAligned(const ops::Gemm& op) {
  const auto aligned = [](ConstTensor matrix, int row) {
    return (reinterpret_cast<uintptr_t>(matrix.data) | Bytes(row, matrix)) % 16 == 0;
  };
  return aligned(op.a, op.transpose_a ? op.m : op.k) &&
         aligned(op.b, op.transpose_b ? op.k : op.n) && aligned(op.c, op.n) &&
         aligned(op.bias, op.n) && aligned(op.preactivation, op.n) && aligned(op.addend, op.n);
}

}  // namespace tandem
