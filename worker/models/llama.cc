#include "worker/models/llama.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/config/language_model.h"
#include "worker/models/llama_block.h"
#include "worker/nn/token_classifier.h"

namespace tandem {
namespace {

ops::RotaryFrequencies FrequenciesOf(const ModelConfig::Llama& config) {
  ops::RotaryFrequencies frequencies{config.head_size(), static_cast<float>(config.rope_theta())};
  if (!config.has_rope_scaling()) return frequencies;
  const ModelConfig::Llama::RopeScaling& scaling = config.rope_scaling();
  frequencies.factor = static_cast<float>(scaling.factor());
  frequencies.low_turns = static_cast<float>(scaling.low_frequency_factor());
  frequencies.high_turns = static_cast<float>(scaling.high_frequency_factor());
  frequencies.original_context = static_cast<float>(scaling.original_context());
  return frequencies;
}

class Llama final : public Model {
 public:
  // The rows of `activations` are tokens.
  Llama(const LlamaSettings& settings, const Activations& activations)
      : Model(settings.config.vocabulary(), activations),
        width_(settings.config.width()),
        frequencies_(FrequenciesOf(settings.config)),
        generates_(activations.purpose == Purpose::kGeneration),
        recomputes_(activations.recompute),
        tied_(settings.config.tied()),
        scratch_(settings, BuilderFor(activations)),
        table_(NewTable("model.embed_tokens.weight", settings, BuilderFor(activations))) {
    const Builder builder = BuilderFor(activations);
    const bool trains = activations.purpose == Purpose::kTraining;
    embedded_ = builder.NewActivations(width_);
    SharedBuffers shared;
    Builder block_builder = builder;
    if (recomputes_ || !trains) block_builder.shared = &shared;
    for (int i = 0; i < settings.config.layers(); ++i) {
      shared.Rewind();
      blocks_.emplace_back(absl::StrCat("model.layers.", i, "."), settings, scratch_,
                           trains ? builder.NewActivations(width_) : embedded_, block_builder);
    }
    norm_.emplace("model.norm.", settings.Norm(width_), builder);
    normed_ = builder.NewActivations(width_);
    if (trains) stream_gradient_ = builder.NewActivations(width_);

    const bool on_gpu = !builder.arena.device().SharesHostMemory();
    TokenClassifier::Options options{outputs(), width_, /*pad=*/on_gpu && table_.trained()};
    // A CPU is as fast on smaller blocks, and has other workers to share its memory with.
    if (!on_gpu) options.logits_at_once = 1 << 25;
    Builder classifier_builder = builder;
    if (generates_) classifier_builder.rows = 1;
    classifier_.emplace(tied_ ? table_ : NewTable("lm_head.weight", settings, builder), options,
                        classifier_builder);
  }

  void Forward(Pass& pass, const Input& input, OutputSink take) override {
    input_ = input;
    const int tokens = input.rows * input.length;
    pass.device.Run(ops::RotaryAngles{frequencies_, input.positions, input.past, input.length,
                                      tokens, scratch_.angles});
    ops::Tensor stream = embedded_;
    pass.device.Run(ops::LookUp{input.indices, table_.Stored(pass), stream, tokens, width_});
    for (LlamaBlock& block : blocks_) stream = block.Forward(pass, input, stream);
    const int skipped = generates_ ? tokens - 1 : 0;
    norm_->Forward(pass, stream + int64_t{skipped} * width_, tokens - skipped, normed_);
    classifier_->Forward(
        pass, normed_, tokens - skipped,
        [&](Outputs outputs) {
          outputs.first += skipped;
          take(outputs);
        },
        scratch_.normed);
  }

  void Backward(Pass& pass) override {
    if (!tied_ && table_.trained()) classifier_->table().GradientDone(pass);
    norm_->Backward(pass, scratch_.normed, stream_gradient_, /*accumulate=*/false);
    for (LlamaBlock& block : std::views::reverse(blocks_)) {
      // The shared buffers still hold the last block's activations.
      if (recomputes_ && &block != &blocks_.back()) block.Recompute(pass);
      block.Backward(pass, stream_gradient_);
    }
    if (!table_.trained()) return;
    float* gradient = table_.Gradient(pass);
    if (!tied_) pass.device.Run(ops::Fill{gradient, int64_t{outputs()} * width_, 0});
    pass.device.Run(ops::EmbedBackward{input_.indices, stream_gradient_, gradient,
                                       input_.rows * input_.length, width_});
    table_.GradientDone(pass);
  }

 private:
  static Weight NewTable(const char* name, const LlamaSettings& settings, const Builder& builder) {
    return Weight(name, {settings.config.vocabulary(), settings.config.width()},
                  {.deviation = LlamaSettings::kDeviation}, settings.frozen_type, builder);
  }

  int width_;
  ops::RotaryFrequencies frequencies_;
  bool generates_;
  bool recomputes_;
  bool tied_;
  LlamaScratch scratch_;
  Weight table_;
  ops::Tensor embedded_;
  std::vector<LlamaBlock> blocks_;
  std::optional<RmsNorm> norm_;
  ops::Tensor normed_;
  ops::Tensor stream_gradient_;
  std::optional<TokenClassifier> classifier_;
  Input input_;
};

}  // namespace

std::unique_ptr<Model> NewLlama(const ModelConfig::Llama& config, DataShape data,
                                const Activations& activations) {
  LlamaSettings settings{WithAllSizes(config, data.classes)};
  if (config.has_lora() || activations.purpose != Purpose::kTraining) {
    settings.frozen_type =
        activations.type == ops::DType::kBf16 ? ops::DType::kBf16 : activations.frozen_type;
  }
  Activations of_tokens = activations;
  of_tokens.rows = activations.purpose == Purpose::kGeneration
                       ? std::min(config.context(), kPromptTokensAtOnce)
                       : activations.rows * config.context();
  return std::make_unique<Llama>(settings, of_tokens);
}

}  // namespace tandem
