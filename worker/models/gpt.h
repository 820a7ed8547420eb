// The GPT-2 decoder (Radford et al., 2019), with the names and layouts of Hugging Face's
// GPT2LMHeadModel. The output layer is the embedding table.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// Its input may be shorter than its context, except in training.
std::unique_ptr<Model> NewGpt(const ModelConfig::Gpt& config, DataShape data,
                              const Activations& activations);

}  // namespace tandem
