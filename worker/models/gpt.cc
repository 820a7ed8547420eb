#include "worker/models/gpt.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/nn/attention.h"
#include "worker/nn/layer_norm.h"
#include "worker/nn/linear.h"
#include "worker/nn/token_classifier.h"

namespace tandem {
namespace {

constexpr float kDeviation = 0.02F;

// The gradients that the blocks use in turn. Each adds to that of the residual stream in place.
struct DecoderGradients {
  ops::Tensor stream;
  // One width for each token, and four.
  ops::Tensor narrow;
  ops::Tensor wide;
};

// As transformers names GPT-2's linear layers.
Linear::Options Conv1D(int in, int out, float deviation = kDeviation,
                       ops::Activation activation = ops::Activation::kNone) {
  return {.in = in,
          .out = out,
          .activation = activation,
          .hidden = true,
          .transposed = true,
          .init = Init{.deviation = deviation}};
}

class DecoderBlock {
 public:
  // `residual_deviation` is for the layers that write to the stream.
  DecoderBlock(const std::string& prefix, const Attention::Options& options,
               float residual_deviation, const Builder& builder)
      : width_(options.heads * options.head_size),
        attention_norm_(prefix + "ln_1.", width_, builder),
        attention_in_(prefix + "attn.c_attn.", Conv1D(width_, 3 * width_), builder),
        attention_(options, builder),
        attention_out_(prefix + "attn.c_proj.", Conv1D(width_, width_, residual_deviation),
                       builder),
        attention_dropout_(options.dropout),
        mlp_norm_(prefix + "ln_2.", width_, builder),
        mlp_in_(prefix + "mlp.c_fc.",
                Conv1D(width_, 4 * width_, kDeviation, ops::Activation::kGelu), builder),
        mlp_out_(prefix + "mlp.c_proj.", Conv1D(4 * width_, width_, residual_deviation), builder),
        mlp_dropout_(options.dropout) {}

  // Returns the residual stream after this block.
  ops::Tensor Forward(Pass& pass, ops::Tensor stream, int sequences, int length) {
    tokens_ = sequences * length;
    ops::Tensor x = attention_norm_.Forward(pass, stream, tokens_);
    x = attention_.Forward(pass, attention_in_.Forward(pass, x, tokens_), sequences, length);
    stream = AddBranch(pass, stream, attention_out_, attention_dropout_, x);

    x = mlp_in_.Forward(pass, mlp_norm_.Forward(pass, stream, tokens_), tokens_);
    return AddBranch(pass, stream, mlp_out_, mlp_dropout_, x);
  }

  void Backward(Pass& pass, const DecoderGradients& gradients) {
    const auto& [stream, narrow, wide] = gradients;
    mlp_out_.Backward(pass, mlp_dropout_.Apply(pass, stream, narrow, size()), wide,
                      mlp_in_.gelu_input());
    mlp_in_.Backward(pass, wide, narrow);
    mlp_norm_.Backward(pass, narrow, stream, /*accumulate=*/true);

    attention_out_.Backward(pass, attention_dropout_.Apply(pass, stream, wide, size()), narrow);
    attention_.Backward(pass, narrow, wide);
    attention_in_.Backward(pass, wide, narrow);
    attention_norm_.Backward(pass, narrow, stream, /*accumulate=*/true);
  }

 private:
  int64_t size() const { return int64_t{tokens_} * width_; }

  // Returns stream + dropout(layer(x)). With nothing to drop, the product adds the stream.
  ops::Tensor AddBranch(Pass& pass, ops::Tensor stream, Linear& layer, Dropout& dropout,
                        ops::Tensor x) const {
    dropout.Draw(pass);
    if (!dropout.active()) return layer.Forward(pass, x, tokens_, stream);
    const ops::Tensor branch = layer.Forward(pass, x, tokens_);
    dropout.Apply(pass, branch, branch, size());
    pass.device.Run(ops::Add{branch, stream, size()});
    return branch;
  }

  int width_;
  LayerNorm attention_norm_;
  Linear attention_in_;
  Attention attention_;
  Linear attention_out_;
  Dropout attention_dropout_;
  LayerNorm mlp_norm_;
  Linear mlp_in_;
  Linear mlp_out_;
  Dropout mlp_dropout_;
  int tokens_ = 0;
};

class Gpt final : public Model {
 public:
  // The rows of `activations` are tokens.
  Gpt(const ModelConfig::Gpt& config, int vocabulary, const Activations& activations)
      : Model(vocabulary, activations),
        width_(config.width()),
        dropout_(static_cast<float>(config.dropout())) {
    const Builder builder = BuilderFor(activations);
    const Attention::Options options{config.heads(), config.heads(), width_ / config.heads(),
                                     static_cast<float>(config.dropout())};
    embedded_ = builder.NewActivations(width_);
    gradients_ = {builder.NewActivations(width_), builder.NewActivations(width_),
                  builder.NewActivations(int64_t{4} * width_)};
    table_ = AddTensor(builder.layout, "transformer.wte.weight", {vocabulary, width_},
                       {.deviation = kDeviation});
    positions_ = AddTensor(builder.layout, "transformer.wpe.weight", {config.context(), width_},
                           {.deviation = kDeviation});
    for (int i = 0; i < config.layers(); ++i) {
      blocks_.emplace_back(absl::StrCat("transformer.h.", i, "."), options,
                           kDeviation / std::sqrt(static_cast<float>(2 * config.layers())),
                           builder);
    }
    norm_.emplace("transformer.ln_f.", width_, builder);
    const bool on_gpu = !builder.arena.device().SharesHostMemory();
    classifier_.emplace(Weight(table_),
                        TokenClassifier::Options{vocabulary, width_, /*pad=*/on_gpu}, builder);
  }

  void Forward(Pass& pass, const Input& input, OutputSink take) override {
    input_ = input;
    const int tokens = input.rows * input.length;
    ops::Tensor stream = embedded_;
    pass.device.Run(ops::Embed{input.indices, pass.parameters.Values(table_),
                               pass.parameters.Values(positions_), stream, tokens, input.length,
                               width_});
    dropout_.Draw(pass);
    dropout_.Apply(pass, stream, stream, int64_t{tokens} * width_);
    for (DecoderBlock& block : blocks_)
      stream = block.Forward(pass, stream, input.rows, input.length);
    classifier_->Forward(pass, norm_->Forward(pass, stream, tokens), tokens, take,
                         gradients_.narrow);
  }

  void Backward(Pass& pass) override {
    const int tokens = input_.rows * input_.length;
    const ops::Tensor gradient = gradients_.stream;
    norm_->Backward(pass, gradients_.narrow, gradient, /*accumulate=*/false);
    for (DecoderBlock& block : std::views::reverse(blocks_)) block.Backward(pass, gradients_);
    dropout_.Apply(pass, gradient, gradient, int64_t{tokens} * width_);
    pass.device.Run(ops::SumRows{gradient, input_.rows, int64_t{input_.length} * width_,
                                 pass.parameters.Gradient(positions_)});
    pass.parameters.GradientDone(positions_);
    pass.device.Run(ops::EmbedBackward{input_.indices, gradient, pass.parameters.Gradient(table_),
                                       tokens, width_});
    pass.parameters.GradientDone(table_);
  }

 private:
  int width_;
  Dropout dropout_;
  ops::Tensor embedded_;
  DecoderGradients gradients_;
  int table_;
  int positions_;
  std::vector<DecoderBlock> blocks_;
  std::optional<LayerNorm> norm_;
  std::optional<TokenClassifier> classifier_;
  Input input_;
};

}  // namespace

std::unique_ptr<Model> NewGpt(const ModelConfig::Gpt& config, DataShape data,
                              const Activations& activations) {
  return std::make_unique<Gpt>(
      config, std::max(config.vocabulary(), data.classes),
      Activations{activations.arena, activations.rows * config.context(), activations.type});
}

}  // namespace tandem
