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

namespace tandem {
namespace {

constexpr float kDeviation = 0.02F;

// Buffers that the blocks use in turn. `stream` is the residual stream, which each adds to in
// place.
struct Shared {
  float* stream;
  float* stream_gradient;
  // One width for each token, and four.
  float* narrow;
  float* wide;
  float* attention;
};

Linear::Options Projection(int in, int out, float deviation = kDeviation) {
  return {.in = in, .out = out, .transposed = true, .init = Init{.deviation = deviation}};
}

class Block {
 public:
  // `residual_deviation` is for the layers that write to the stream.
  Block(const std::string& prefix, const Attention::Options& options, float residual_deviation,
        Shared shared, const Builder& builder)
      : width_(options.width),
        shared_(shared),
        attention_norm_(prefix + "ln_1.", width_, builder),
        attention_in_(prefix + "attn.c_attn.", Projection(width_, 3 * width_), builder),
        attention_(options, shared.attention, builder),
        attention_out_(prefix + "attn.c_proj.", Projection(width_, width_, residual_deviation),
                       builder),
        attention_dropout_(options.dropout),
        mlp_norm_(prefix + "ln_2.", width_, builder),
        mlp_in_(prefix + "mlp.c_fc.", Projection(width_, 4 * width_), builder),
        activated_(builder.arena.New<float>(int64_t{builder.rows} * 4 * width_)),
        mlp_out_(prefix + "mlp.c_proj.", Projection(4 * width_, width_, residual_deviation),
                 builder),
        mlp_dropout_(options.dropout) {}

  void Forward(Pass& pass, int sequences, int length) {
    const int tokens = sequences * length;
    size_ = int64_t{tokens} * width_;
    const float* x = attention_norm_.Forward(pass, shared_.stream, tokens);
    x = attention_.Forward(pass, attention_in_.Forward(pass, {tokens, x}), sequences, length);
    AddToStream(pass, attention_dropout_, attention_out_.Forward(pass, {tokens, x}));

    expanded_ = mlp_in_.Forward(pass, {tokens, mlp_norm_.Forward(pass, shared_.stream, tokens)});
    pass.device.Run(ops::Gelu{expanded_, activated_, 4 * size_});
    AddToStream(pass, mlp_dropout_, mlp_out_.Forward(pass, {tokens, activated_}));
  }

  void Backward(Pass& pass) {
    float* gradient = shared_.stream_gradient;
    mlp_out_.Backward(pass, mlp_dropout_.Apply(pass, gradient, shared_.narrow, size_),
                      shared_.wide);
    pass.device.Run(ops::GeluBackward{shared_.wide, expanded_, 4 * size_});
    mlp_in_.Backward(pass, shared_.wide, shared_.narrow);
    mlp_norm_.Backward(pass, shared_.narrow, gradient);

    attention_out_.Backward(pass, attention_dropout_.Apply(pass, gradient, shared_.wide, size_),
                            shared_.narrow);
    attention_.Backward(pass, shared_.narrow, shared_.wide);
    attention_in_.Backward(pass, shared_.wide, shared_.narrow);
    attention_norm_.Backward(pass, shared_.narrow, gradient);
  }

 private:
  void AddToStream(Pass& pass, Dropout& dropout, float* branch) const {
    dropout.Draw(pass);
    dropout.Apply(pass, branch, branch, size_);
    pass.device.Run(ops::AddScaled{shared_.stream, shared_.stream, branch, 1, size_});
  }

  int width_;
  Shared shared_;
  LayerNorm attention_norm_;
  Linear attention_in_;
  Attention attention_;
  Linear attention_out_;
  Dropout attention_dropout_;
  LayerNorm mlp_norm_;
  Linear mlp_in_;
  float* activated_;
  Linear mlp_out_;
  Dropout mlp_dropout_;
  const float* expanded_ = nullptr;
  int64_t size_ = 0;
};

class Gpt final : public Model {
 public:
  Gpt(const ModelConfig::Gpt& config, int vocabulary, int rows, Arena& arena)
      : Model(vocabulary), width_(config.width()), dropout_(static_cast<float>(config.dropout())) {
    const Builder builder = BuilderFor(arena, rows * config.context());
    const Attention::Options options{config.heads(), width_, config.context(),
                                     static_cast<float>(config.dropout())};
    const int64_t size = int64_t{builder.rows} * width_;
    shared_ = {arena.New<float>(size), arena.New<float>(size), arena.New<float>(size),
               arena.New<float>(4 * size),
               arena.New<float>(Attention::ScratchSize(options, builder.rows))};
    table_ = AddTensor(builder.layout, "transformer.wte.weight", {vocabulary, width_},
                       {.deviation = kDeviation});
    positions_ = AddTensor(builder.layout, "transformer.wpe.weight", {config.context(), width_},
                           {.deviation = kDeviation});
    for (int i = 0; i < config.layers(); ++i) {
      blocks_.emplace_back(absl::StrCat("transformer.h.", i, "."), options,
                           kDeviation / std::sqrt(static_cast<float>(2 * config.layers())), shared_,
                           builder);
    }
    norm_.emplace("transformer.ln_f.", width_, builder);
    logits_ = arena.New<float>(int64_t{builder.rows} * vocabulary);
  }

  float* Forward(Pass& pass, const Input& input) override {
    input_ = input;
    const int tokens = input.rows * input.length;
    pass.device.Run(ops::Embed{input.indices, pass.parameters.Values(table_),
                               pass.parameters.Values(positions_), shared_.stream, tokens,
                               input.length, width_});
    dropout_.Draw(pass);
    dropout_.Apply(pass, shared_.stream, shared_.stream, int64_t{tokens} * width_);
    for (Block& block : blocks_) block.Forward(pass, input.rows, input.length);
    features_ = norm_->Forward(pass, shared_.stream, tokens);
    pass.device.Run(ops::Gemm{tokens, outputs(), width_, features_, false,
                              pass.parameters.Values(table_), true, logits_});
    return logits_;
  }

  void Backward(Pass& pass, float* logit_gradient) override {
    const int tokens = input_.rows * input_.length;
    float* gradient = shared_.stream_gradient;
    float* dtable = pass.parameters.Gradient(table_);
    pass.device.Run(
        ops::Gemm{outputs(), width_, tokens, logit_gradient, true, features_, false, dtable});
    pass.device.Run(ops::Gemm{tokens, width_, outputs(), logit_gradient, false,
                              pass.parameters.Values(table_), false, shared_.narrow});
    pass.device.Run(ops::Fill{gradient, int64_t{tokens} * width_, 0});
    norm_->Backward(pass, shared_.narrow, gradient);
    for (Block& block : std::views::reverse(blocks_)) block.Backward(pass);
    dropout_.Apply(pass, gradient, gradient, int64_t{tokens} * width_);
    pass.device.Run(ops::SumRows{gradient, input_.rows, int64_t{input_.length} * width_,
                                 pass.parameters.Gradient(positions_)});
    pass.parameters.GradientDone(positions_);
    pass.device.Run(ops::EmbedBackward{input_.indices, gradient, dtable, tokens, width_});
    pass.parameters.GradientDone(table_);
  }

 private:
  int width_;
  Dropout dropout_;
  Shared shared_{};
  int table_;
  int positions_;
  std::vector<Block> blocks_;
  std::optional<LayerNorm> norm_;
  float* logits_;
  Input input_;
  const float* features_ = nullptr;
};

}  // namespace

std::unique_ptr<Model> NewGpt(const ModelConfig::Gpt& config, DataShape data, int rows,
                              Arena& arena) {
  return std::make_unique<Gpt>(config, std::max(config.vocabulary(), data.classes), rows, arena);
}

}  // namespace tandem
