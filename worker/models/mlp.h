// The multi-layer perceptron. Its tensors are named as in PyTorch's
// nn.Sequential(Linear, ReLU, Linear, ReLU, ..., Linear): 0.weight, 0.bias, 2.weight and so on.
#pragma once

#include <memory>

#include "kernels/arena.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

std::unique_ptr<Model> NewMlp(const ModelConfig::Mlp& config, DataShape data, int batch_size,
                              Arena& arena);

}  // namespace tandem
