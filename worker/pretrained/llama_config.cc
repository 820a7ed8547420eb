#include "worker/pretrained/llama_config.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "common/config/schema.h"
#include "google/protobuf/util/message_differencer.h"

namespace tandem {
namespace {

using Llama = ModelConfig::Llama;

// The setting, or `otherwise` if it is absent or null. It throws if it has another type.
template <typename T>
T Get(const OrderedJson& object, const char* key, const T& otherwise) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? otherwise : found->get<T>();
}

// A size that is absent or out of range becomes 0, which the rules for a job's fields refuse.
int Size(const OrderedJson& object, const char* key, int otherwise = 0) {
  const auto size = Get<double>(object, key, otherwise);
  return size >= 1 && size <= INT32_MAX ? static_cast<int>(size) : 0;
}

std::string Shown(const OrderedJson& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 80);
}

// An error if the setting is present, and is not the one value that Tandem computes.
absl::Status Require(const OrderedJson& object, const char* key, const OrderedJson& supported) {
  const OrderedJson value = Get(object, key, supported);
  if (value == supported) return absl::OkStatus();
  return Invalid(key, " is ", Shown(value), ", and Tandem supports only ", Shown(supported));
}

absl::Status CheckSupported(const OrderedJson& config) {
  RETURN_IF_ERROR(Require(config, "hidden_act", "silu"));
  for (const char* key : {"attention_bias", "mlp_bias", "use_sliding_window"})
    RETURN_IF_ERROR(Require(config, key, false));
  RETURN_IF_ERROR(Require(config, "attention_dropout", 0));
  RETURN_IF_ERROR(Require(config, "partial_rotary_factor", 1));
  if (config.contains("auto_map"))
    return Invalid("it has an auto_map, so the model runs code of its own, which Tandem cannot");
  if (config.contains("quantization_config"))
    return Invalid("it has a quantization_config; start from the model's unquantized weights");
  for (const OrderedJson& type : Get(config, "layer_types", OrderedJson::array())) {
    if (type != "full_attention")
      return Invalid("layer_types has ", Shown(type), ", and Tandem supports only full_attention");
  }
  for (const OrderedJson& name : Get(config, "architectures", OrderedJson::array())) {
    if (name != "LlamaForCausalLM" && name != "Qwen2ForCausalLM" && name != "Qwen3ForCausalLM")
      return Invalid("the architecture ", Shown(name), " is not supported");
  }
  return absl::OkStatus();
}

// Since its release 5, transformers keeps all of this in rope_parameters.
absl::Status ReadRope(const OrderedJson& config, Llama& llama) {
  const OrderedJson rope =
      Get(config, "rope_scaling", Get(config, "rope_parameters", OrderedJson::object()));
  llama.set_rope_theta(Get(rope, "rope_theta", Get(config, "rope_theta", 10000.0)));
  RETURN_IF_ERROR(Require(rope, "partial_rotary_factor", 1));
  const OrderedJson type = Get(rope, "rope_type", Get(rope, "type", OrderedJson("default")));
  if (type == "default") return absl::OkStatus();
  if (type != "llama3")
    return Invalid("rope_type is ", Shown(type), ", and Tandem supports only default and llama3");
  Llama::RopeScaling& scaling = *llama.mutable_rope_scaling();
  scaling.set_factor(rope.at("factor"));
  scaling.set_low_frequency_factor(rope.at("low_freq_factor"));
  scaling.set_high_frequency_factor(rope.at("high_freq_factor"));
  scaling.set_original_context(Size(rope, "original_max_position_embeddings"));
  return absl::OkStatus();
}

// It throws where a setting has the wrong type.
absl::StatusOr<Llama> Read(const OrderedJson& config) {
  const OrderedJson type = Get(config, "model_type", OrderedJson());
  if (type != "llama" && type != "qwen2" && type != "qwen3") {
    return Invalid("the architecture ", Shown(type),
                   " is not supported; model_type must be llama, qwen2 or qwen3");
  }
  RETURN_IF_ERROR(CheckSupported(config));
  Llama llama;
  llama.set_layers(Size(config, "num_hidden_layers"));
  llama.set_width(Size(config, "hidden_size"));
  llama.set_heads(Size(config, "num_attention_heads"));
  llama.set_kv_heads(Size(config, "num_key_value_heads", llama.heads()));
  llama.set_head_size(
      Size(config, "head_dim", type == "qwen3" ? 128 : llama.width() / std::max(llama.heads(), 1)));
  llama.set_mlp_width(Size(config, "intermediate_size"));
  llama.set_vocabulary(Size(config, "vocab_size"));
  llama.set_tied(Get(config, "tie_word_embeddings", false));
  llama.set_norm_epsilon(Get(config, "rms_norm_eps", 1e-6));
  llama.set_qkv_bias(type == "qwen2");
  llama.set_qk_norm(type == "qwen3");
  RETURN_IF_ERROR(ReadRope(config, llama));
  if (const std::optional<Problem> problem = CheckFields(llama))
    return Invalid("the model's ", problem->field, " ", problem->message);
  if (llama.heads() % llama.kv_heads() != 0 || llama.head_size() % 2 != 0)
    return Invalid("num_key_value_heads must divide num_attention_heads, and head_dim be even");
  return llama;
}

}  // namespace

absl::StatusOr<ModelConfig::Llama> LlamaOf(const OrderedJson& config,
                                           const ModelConfig::Llama& wanted) {
  Llama llama;
  try {
    ASSIGN_OR_RETURN(llama, Read(config));
  } catch (const OrderedJson::exception& exception) {
    return Invalid("a setting is missing or has the wrong type: ", exception.what());
  }
  llama.set_context(wanted.context());
  if (wanted.has_lora()) *llama.mutable_lora() = wanted.lora();

  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.set_scope(google::protobuf::util::MessageDifferencer::PARTIAL);
    differencer.ReportDifferencesToString(&report);
    if (differencer.Compare(wanted, llama)) return llama;
  }
  return Invalid("it differs from the job's model.llama (", report.substr(0, report.find('\n')),
                 "); with init, set only context and lora there");
}

OrderedJson ConfigOf(const ModelConfig::Llama& llama) {
  const std::string family = llama.qk_norm() ? "Qwen3" : llama.qkv_bias() ? "Qwen2" : "Llama";
  OrderedJson config = {{"architectures", {family + "ForCausalLM"}},
                        {"model_type", absl::AsciiStrToLower(family)},
                        {"num_hidden_layers", llama.layers()},
                        {"hidden_size", llama.width()},
                        {"num_attention_heads", llama.heads()},
                        {"num_key_value_heads", llama.kv_heads()},
                        {"head_dim", llama.head_size()},
                        {"intermediate_size", llama.mlp_width()},
                        {"vocab_size", llama.vocabulary()},
                        {"max_position_embeddings", llama.context()},
                        {"tie_word_embeddings", llama.tied()},
                        {"rms_norm_eps", llama.norm_epsilon()},
                        {"rope_theta", llama.rope_theta()},
                        {"hidden_act", "silu"},
                        {"bos_token_id", nullptr},
                        {"eos_token_id", nullptr}};
  if (!llama.has_rope_scaling()) return config;
  const Llama::RopeScaling& scaling = llama.rope_scaling();
  config["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", scaling.factor()},
                            {"low_freq_factor", scaling.low_frequency_factor()},
                            {"high_freq_factor", scaling.high_frequency_factor()},
                            {"original_max_position_embeddings", scaling.original_context()}};
  return config;
}

}  // namespace tandem
