#include "worker/models/llama_block.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"

namespace tandem {

RmsNorm::Options LlamaSettings::Norm(int width, int rows_of_token) const {
  return {width, static_cast<float>(config.norm_epsilon()), frozen_type.has_value(), rows_of_token};
}

Projection::Options LlamaSettings::Linear(std::string_view name, int in, int out) const {
  Projection::Options options{
      .in = in, .out = out, .init = {.deviation = kDeviation}, .frozen_type = frozen_type};
  if (config.has_lora() && std::ranges::count(config.lora().targets(), name) > 0) {
    options.rank = config.lora().rank();
    options.scale = static_cast<float>(config.lora().alpha() / options.rank);
  }
  return options;
}

LlamaScratch::LlamaScratch(const LlamaSettings& settings, const Builder& builder)
    : angles(builder.NewFloats(settings.config.head_size())),
      queries(builder.NewActivations(settings.query_width())),
      keys(builder.NewActivations(settings.key_width())),
      values(builder.NewActivations(settings.key_width())) {
  const ModelConfig::Llama& config = settings.config;
  if (builder.purpose == Purpose::kTraining) {
    normed = builder.NewActivations(config.width());
    qkv = builder.NewActivations(settings.query_width() + 2 * settings.key_width());
    hidden = builder.NewActivations(config.mlp_width());
  } else if (builder.purpose == Purpose::kGeneration) {
    attention =
        builder.NewFloats(int64_t{config.heads()} * (config.head_size() + config.context()));
  }
}

// `kind` is the letter of q_proj, k_proj or v_proj.
LlamaBlock::Heads LlamaBlock::NewHeads(const std::string& prefix, char kind,
                                       const LlamaSettings& settings, const LlamaScratch& scratch,
                                       const Builder& builder) {
  const ModelConfig::Llama& config = settings.config;
  const int count = kind == 'q' ? config.heads() : config.kv_heads();
  const std::string name = kind + std::string("_proj");
  Projection::Options options = settings.Linear(name, config.width(), count * config.head_size());
  options.bias = config.qkv_bias();
  Heads heads{.projection = Projection(absl::StrCat(prefix, name, "."), options, builder),
              .count = count,
              .column = kind == 'q'   ? 0
                        : kind == 'k' ? settings.query_width()
                                      : settings.query_width() + settings.key_width(),
              .rotated = kind != 'v',
              .scratch = kind == 'q'   ? scratch.queries
                         : kind == 'k' ? scratch.keys
                                       : scratch.values};
  if (config.qk_norm() && heads.rotated) {
    heads.norm.emplace(prefix + kind + "_norm.", settings.Norm(config.head_size(), count), builder);
    heads.norm_input = builder.NewActivations(options.out);
  }
  return heads;
}

LlamaBlock::LlamaBlock(const std::string& prefix, const LlamaSettings& settings,
                       const LlamaScratch& scratch, ops::Tensor output, const Builder& builder)
    : shape_{1, 0, settings.config.heads(), settings.config.kv_heads(),
             settings.config.head_size()},
      mlp_width_(settings.config.mlp_width()),
      scratch_(scratch),
      attention_norm_(prefix + "input_layernorm.", settings.Norm(settings.config.width()), builder),
      heads_{NewHeads(prefix + "self_attn.", 'q', settings, scratch, builder),
             NewHeads(prefix + "self_attn.", 'k', settings, scratch, builder),
             NewHeads(prefix + "self_attn.", 'v', settings, scratch, builder)},
      attention_({shape_.heads, shape_.kv_heads, shape_.head_size, /*dropout=*/0}, builder),
      attention_out_(prefix + "self_attn.o_proj.",
                     settings.Linear("o_proj", shape_.OutputWidth(), settings.config.width()),
                     builder),
      mlp_norm_(prefix + "post_attention_layernorm.", settings.Norm(settings.config.width()),
                builder),
      gate_(prefix + "mlp.gate_proj.",
            settings.Linear("gate_proj", settings.config.width(), mlp_width_), builder),
      up_(prefix + "mlp.up_proj.", settings.Linear("up_proj", settings.config.width(), mlp_width_),
          builder),
      down_(prefix + "mlp.down_proj.",
            settings.Linear("down_proj", mlp_width_, settings.config.width()), builder),
      attention_input_(builder.NewActivations(settings.config.width())),
      qkv_(builder.NewActivations(shape_.InputWidth())),
      middle_(builder.NewActivations(settings.config.width())),
      mlp_input_(builder.NewActivations(settings.config.width())),
      gate_output_(builder.NewActivations(mlp_width_)),
      up_output_(builder.NewActivations(mlp_width_)),
      hidden_(builder.NewActivations(mlp_width_)),
      output_(output),
      generates_(builder.purpose == Purpose::kGeneration) {
  if (!generates_) return;
  cache_ = builder.arena.NewTensor(builder.type,
                                   int64_t{settings.config.context()} * 2 * settings.key_width());
}

void LlamaBlock::Place(Pass& pass, Heads& heads, ops::Tensor rows, int stride) {
  heads.projection.Forward(pass, attention_input_, tokens(),
                           heads.norm.has_value() ? heads.norm_input : heads.scratch);
  if (heads.norm.has_value()) heads.norm->Forward(pass, heads.norm_input, tokens(), heads.scratch);
  pass.device.Run(
      ops::Rotate{heads.scratch, heads.count * shape_.head_size, rows, stride, scratch_.angles,
                  heads.rotated ? ops::Rotate::Direction::kForward : ops::Rotate::Direction::kNone,
                  tokens(), heads.count, shape_.head_size});
}

ops::Tensor LlamaBlock::Attend(Pass& pass) {
  for (Heads& heads : heads_) Place(pass, heads, qkv_ + heads.column, shape_.InputWidth());
  return attention_.Forward(pass, qkv_, input_.rows, input_.length, input_.positions);
}

ops::Tensor LlamaBlock::AttendWithCache(Pass& pass) {
  const int stride = shape_.InputWidth() - shape_.KeysAt();
  Place(pass, heads_[0], qkv_, shape_.OutputWidth());
  for (Heads& heads : heads_ | std::views::drop(1))
    Place(pass, heads, cache_ + (int64_t{input_.past} * stride + heads.column - shape_.KeysAt()),
          stride);
  shape_.length = input_.length;
  pass.device.Run(ops::CachedAttention{shape_, input_.past, qkv_, cache_, scratch_.queries,
                                       scratch_.attention});
  return scratch_.queries;
}

void LlamaBlock::ComputeHidden(Pass& pass) {
  attention_norm_.Forward(pass, stream_, tokens(), attention_input_);
  const ops::Tensor attended = generates_ ? AttendWithCache(pass) : Attend(pass);
  attention_out_.Forward(pass, attended, tokens(), middle_, stream_);
  mlp_norm_.Forward(pass, middle_, tokens(), mlp_input_);
  gate_.Forward(pass, mlp_input_, tokens(), gate_output_);
  up_.Forward(pass, mlp_input_, tokens(), up_output_);
  pass.device.Run(ops::SwiGlu{gate_output_, up_output_, hidden_, int64_t{tokens()} * mlp_width_});
}

ops::Tensor LlamaBlock::Forward(Pass& pass, const Input& input, ops::ConstTensor stream) {
  input_ = input;
  stream_ = stream;
  ComputeHidden(pass);
  down_.Forward(pass, hidden_, tokens(), output_, middle_);
  return output_;
}

void LlamaBlock::Recompute(Pass& pass) {
  ComputeHidden(pass);
  down_.PrepareBackward(pass, hidden_, tokens());
}

void LlamaBlock::Backward(Pass& pass, ops::Tensor stream_gradient) {
  down_.Backward(pass, stream_gradient, scratch_.hidden, /*accumulate=*/false);
  pass.device.Run(ops::SwiGluBackward{scratch_.hidden, gate_output_, up_output_,
                                      int64_t{tokens()} * mlp_width_});
  up_.Backward(pass, up_output_, scratch_.normed, /*accumulate=*/false);
  gate_.Backward(pass, gate_output_, scratch_.normed, /*accumulate=*/true);
  mlp_norm_.Backward(pass, scratch_.normed, stream_gradient, /*accumulate=*/true);

  attention_out_.Backward(pass, stream_gradient, scratch_.queries, /*accumulate=*/false);
  attention_.Backward(pass, scratch_.queries, scratch_.qkv);
  for (Heads& heads : std::views::reverse(heads_)) {
    pass.device.Run(
        ops::Rotate{scratch_.qkv + heads.column, shape_.InputWidth(), heads.scratch,
                    heads.count * shape_.head_size, scratch_.angles,
                    heads.rotated ? ops::Rotate::Direction::kBack : ops::Rotate::Direction::kNone,
                    tokens(), heads.count, shape_.head_size});
    if (heads.norm.has_value())
      heads.norm->Backward(pass, heads.scratch, heads.scratch, /*accumulate=*/false);
    heads.projection.Backward(pass, heads.scratch, scratch_.normed,
                              /*accumulate=*/&heads != &heads_.back());
  }
  attention_norm_.Backward(pass, scratch_.normed, stream_gradient, /*accumulate=*/true);
}

}  // namespace tandem
