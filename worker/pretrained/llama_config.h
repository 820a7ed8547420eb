// Between a job's model.llama and the config.json of Hugging Face's transformers.
#pragma once

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "worker/pretrained/json_file.h"

namespace tandem {

// The model that `config` describes, with the context and LoRA of `wanted`. Any other setting of
// `wanted` must agree with it. What Tandem would compute otherwise than transformers is an error.
absl::StatusOr<ModelConfig::Llama> LlamaOf(const OrderedJson& config,
                                           const ModelConfig::Llama& wanted);

// `llama` has all its sizes.
OrderedJson ConfigOf(const ModelConfig::Llama& llama);

}  // namespace tandem
