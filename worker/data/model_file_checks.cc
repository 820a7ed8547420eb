#include "worker/data/model_file_checks.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "worker/data/job_model_files.h"
#include "worker/data/scan.h"

namespace tandem {
namespace {

using Json = nlohmann::json;

constexpr char kUsePyTorch[] = "; train this model in PyTorch, as docs/python.md shows";

// The config.json beside a model's file. Where there is none, it has no settings.
class ForeignConfig {
 public:
  static absl::StatusOr<ForeignConfig> Read(const SafetensorsFile& file, const Roots& roots) {
    const Path path = file.path.parent_path() / "config.json";
    RETURN_IF_ERROR(roots.Check(path));
    if (!Exists(path)) return ForeignConfig(path, Json::object());
    if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
      return Invalid(path.string(), " is not a file");
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    Json settings = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!settings.is_object()) {
      return Invalid(path.string(), " should hold the settings of ", file.path.filename().string(),
                     ", and is not a JSON object; mend or remove it");
    }
    return ForeignConfig(path, std::move(settings));
  }

  // Null if the setting is absent. `key` may be nested, as in "pretrained_cfg/mean".
  const Json& Get(const std::string& key) const {
    static const Json* const kAbsent = new Json();
    const Json::json_pointer pointer("/" + key);
    return settings_.contains(pointer) ? settings_.at(pointer) : *kAbsent;
  }

  // As in "gpt2/config.json has n_head 12".
  std::string Describe(const std::string& key) const {
    const Json& value = Get(key);
    if (value.is_structured()) return absl::StrCat(path_.string(), " has ", key);
    return absl::StrCat(path_.string(), " has ", key, " ",
                        value.is_string() ? Quoted(value.get<std::string>()) : value.dump());
  }

  // An error if the setting is present and none of `supported`, whose first is the usual spelling.
  absl::Status Require(const std::string& key, const std::vector<Json>& supported) const {
    if (Get(key).is_null() || std::ranges::find(supported, Get(key)) != supported.end())
      return absl::OkStatus();
    return Invalid(Describe(key), ", and Tandem's model has only ", supported[0].dump(),
                   kUsePyTorch);
  }

 private:
  ForeignConfig(Path path, Json settings)
      : path_(std::move(path)), settings_(std::move(settings)) {}

  Path path_;
  Json settings_;
};

// `tensor` is one of GPT-2's names without "transformer.".
bool Skips(const Job& job, std::string_view tensor) {
  return std::ranges::any_of(job.init_skip(), [&](std::string_view prefix) {
    return tensor.starts_with(absl::StripPrefix(prefix, "transformer."));
  });
}

absl::Status CheckGptSizes(const SafetensorsFile& file, const ModelConfig::Gpt& gpt,
                           const ForeignConfig& config) {
  const auto expect = [&](const char* key, const char* field, int value) {
    if (config.Get(key).is_null() || config.Get(key) == value) return absl::OkStatus();
    return Invalid(config.Describe(key), ", and model.gpt.", field, " is ", value,
                   "; set model.gpt.", field, " to match");
  };
  // transformers takes either name for each of the two.
  for (const char* key : {"n_embd", "hidden_size"})
    RETURN_IF_ERROR(expect(key, "width", gpt.width()));
  bool heads_known = gpt.has_heads();
  for (const char* key : {"n_head", "num_attention_heads"}) {
    RETURN_IF_ERROR(expect(key, "heads", gpt.heads()));
    heads_known = heads_known || !config.Get(key).is_null();
  }
  if (heads_known) return absl::OkStatus();
  return Invalid(file.path.string(),
                 " does not say how many attention heads its model has; put the model's "
                 "config.json beside it, or add --set model.gpt.heads=N");
}

absl::Status CheckForeignGpt(const SafetensorsFile& file, const Job& job,
                             const ForeignConfig& config) {
  RETURN_IF_ERROR(config.Require("model_type", {"gpt2"}));
  if (!config.Get("auto_map").is_null())
    return Invalid(config.Describe("auto_map"), ", so its model has code of its own", kUsePyTorch);
  // These all name the tanh form of GELU.
  RETURN_IF_ERROR(config.Require("activation_function", {"gelu_new", "gelu_fast", "gelu_accurate",
                                                         "gelu_pytorch_tanh", "gelu_python_tanh"}));
  RETURN_IF_ERROR(config.Require("layer_norm_epsilon", {1e-5, 1e-5F}));
  RETURN_IF_ERROR(config.Require("scale_attn_weights", {true}));
  RETURN_IF_ERROR(config.Require("scale_attn_by_inverse_layer_idx", {false}));
  // LoadWeights compares a head that the file holds with the embedding.
  if (!file.tensors.contains("lm_head.weight") && !Skips(job, "lm_head.weight"))
    RETURN_IF_ERROR(config.Require("tie_word_embeddings", {true}));
  return CheckGptSizes(file, job.model().gpt(), config);
}

// A foreign file does not name its tokens, so only the user can say that they are a text's own.
absl::Status CheckForeignTokens(const SafetensorsFile& file, const Job& job, const Schema& schema) {
  if (schema.kind() != Schema::TOKENS || schema.tokens() == Schema::IDS || Skips(job, "wte.weight"))
    return absl::OkStatus();
  const ModelConfig::Gpt& gpt = job.model().gpt();
  const bool same_size = !gpt.has_vocabulary() || gpt.vocabulary() == schema.vocabulary();
  if (same_size && job.data().has_tokens()) return absl::OkStatus();
  return Invalid(file.path.string(),
                 " was not written by Tandem, and does not name its tokens; tokenize the text with "
                 "the model's own tokenizer, and save the ids with numpy.save",
                 same_size ? ". If its tokens are this text's characters in sorted order, or "
                             "bytes, set data.tokens to CHARACTERS or BYTES"
                           : "");
}

absl::Status CheckForeignResNet(const SafetensorsFile& file, const ModelConfig::ResNet& resnet,
                                const ForeignConfig& config) {
  RETURN_IF_ERROR(config.Require("architecture", {"resnet18"}));
  RETURN_IF_ERROR(config.Require("global_pool", {"avg"}));
  RETURN_IF_ERROR(config.Require("model_args/global_pool", {"avg"}));
  RETURN_IF_ERROR(config.Require("model_args/act_layer", {"relu"}));
  RETURN_IF_ERROR(config.Require("model_args/output_stride", {32}));
  RETURN_IF_ERROR(config.Require("model_args/norm_layer", {"batchnorm2d", "batchnorm"}));
  RETURN_IF_ERROR(config.Require("model_args/aa_layer", {nullptr}));
  // The architecture's name implies the large stem, and the shape of conv1 then rules out the
  // other.
  if (resnet.stem() != ModelConfig::ResNet::AUTO || !config.Get("architecture").is_null())
    return absl::OkStatus();
  return Invalid(file.path.string(),
                 " does not say how its model strides and pools before the residual blocks; add "
                 "--set model.resnet18.stem=LARGE for torchvision's stem, or SMALL for a 3 x 3 "
                 "convolution with no pooling");
}

absl::Status CheckCard(const SafetensorsFile& file, const Job& job, const Schema& schema) {
  const ModelConfig& stored = file.card->model();
  const ModelConfig& model = job.model();
  if (stored.has_gpt() != model.has_gpt() || stored.has_llama() != model.has_llama())
    return Invalid(file.path.string(), " is another kind of model");
  if (stored.gpt().heads() != model.gpt().heads()) {
    return Invalid(file.path.string(), " has ", stored.gpt().heads(),
                   " heads, and model.gpt.heads is ", model.gpt().heads(),
                   "; set model.gpt.heads to match");
  }
  // With init_skip the tokens come from the data, and may be numbered otherwise than the file's.
  const Schema& trained = file.card->schema();
  const std::string embedding = model.has_gpt() ? "wte" : "model.embed_tokens";
  if (!(model.has_gpt() || (model.has_llama() && ReadsWithoutTokenizer(&file))) ||
      Skips(job, embedding + ".weight") ||
      (trained.tokens() == schema.tokens() &&
       std::ranges::equal(trained.alphabet(), schema.alphabet()))) {
    return absl::OkStatus();
  }
  return Invalid(file.path.string(), " has other tokens than the data; add \"", embedding,
                 "\" to init_skip to learn them afresh");
}

}  // namespace

absl::Status CheckModelFile(const SafetensorsFile& file, const Job& job, const Schema& schema,
                            const Roots& roots) {
  const ModelConfig& model = job.model();
  // The card of a PyTorch program's model says nothing of its layers.
  if (file.card.has_value() && !file.card->model().has_guest()) {
    return CheckCard(file, job, schema);
  }
  if (!model.has_gpt() && !model.has_resnet18()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ForeignConfig config, ForeignConfig::Read(file, roots));
  if (model.has_resnet18()) return CheckForeignResNet(file, model.resnet18(), config);
  RETURN_IF_ERROR(CheckForeignGpt(file, job, config));
  return CheckForeignTokens(file, job, schema);
}

absl::Status CheckForeignInputs(const SafetensorsFile& file, const Schema& schema) {
  if (schema.kind() == Schema::TOKENS) return absl::OkStatus();
  if (schema.kind() != Schema::DENSE || schema.label().kind() == Column::NUMBER) {
    return Invalid(file.path.string(), " was not written by Tandem, and does not say how its ",
                   schema.kind() == Schema::DENSE ? "label was" : "columns were",
                   " scaled; run it where it was trained, or start a job from it with `init`");
  }
  if (!schema.pixels()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ForeignConfig config, ForeignConfig::Read(file, Roots()));
  for (const auto& [key, neutral] :
       {std::pair{"pretrained_cfg/mean", 0}, {"pretrained_cfg/std", 1}, {"mean", 0}, {"std", 1}}) {
    for (const Json& value : config.Get(key)) {
      if (value == neutral) continue;
      return Invalid(config.Describe(key),
                     ", so its model takes normalised images, and Tandem only divides pixels by "
                     "255; give the normalised images as a NumPy array of floats");
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem
