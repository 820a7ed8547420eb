// Stacks of linear layers, on dense or sparse rows.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// Named as PyTorch's nn.Sequential(Linear, ReLU, Linear, ..., Linear) is: 0.weight,
// 0.bias, 2.weight.
std::unique_ptr<Model> NewMlp(const ModelConfig::Mlp& config, DataShape data,
                              const Activations& activations);

// One nn.Linear that starts at zero. For two classes it has one output, the second's logit.
std::unique_ptr<Model> NewLinearModel(DataShape data, const Activations& activations);

}  // namespace tandem
