// What follows from the settings of a language model.
#pragma once

#include <array>
#include <string_view>

#include "proto/job.pb.h"

namespace tandem {

// The layers of a Llama block that can have an adapter.
inline constexpr std::array<std::string_view, 7> kLoraTargets = {
    "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};

inline bool IsLanguageModel(const ModelConfig& model) {
  return model.has_gpt() || model.has_llama();
}

// The tokens in one of its examples.
inline int ContextOf(const ModelConfig& model) {
  return model.has_llama() ? model.llama().context() : model.gpt().context();
}

// The rows of its embedding table, or 0 if the data decides.
inline int VocabularyOf(const ModelConfig& model) {
  return model.has_llama() ? model.llama().vocabulary() : model.gpt().vocabulary();
}

// Fills in the settings whose defaults depend on others. `tokens` is the data's vocabulary.
inline ModelConfig::Llama WithAllSizes(ModelConfig::Llama llama, int tokens) {
  if (!llama.has_kv_heads()) llama.set_kv_heads(llama.heads());
  if (!llama.has_head_size()) llama.set_head_size(llama.width() / llama.heads());
  if (!llama.has_mlp_width()) llama.set_mlp_width((8 * llama.width() / 3 + 63) / 64 * 64);
  if (!llama.has_vocabulary()) llama.set_vocabulary(tokens);
  if (!llama.has_lora()) return llama;
  ModelConfig::Lora& lora = *llama.mutable_lora();
  if (!lora.has_alpha()) lora.set_alpha(2 * lora.rank());
  if (lora.targets().empty())
    lora.mutable_targets()->Assign(kLoraTargets.begin(), kLoraTargets.end());
  return llama;
}

}  // namespace tandem
