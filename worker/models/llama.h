// The decoder of the Llama family, with the tensors' names of Hugging Face's transformers.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// With LoRA only the adapters are parameters, and a model that is not for training has none: the
// other weights are frozen. One for generation keeps the keys and values of `config.context`
// tokens, takes up to kPromptTokensAtOnce after Input::past of them, and gives only the last one's
// outputs.
std::unique_ptr<Model> NewLlama(const ModelConfig::Llama& config, DataShape data,
                                const Activations& activations);

inline constexpr int kPromptTokensAtOnce = 128;

}  // namespace tandem
