// The small convolutional network. Its tensors are named as in PyTorch's
// nn.Sequential(Conv2d, ReLU, MaxPool2d, ..., Flatten, Linear, ReLU, Linear).
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// The shortest side of an image that leaves a pixel for the linear layers.
int64_t SmallestSide(const ModelConfig::Cnn& config);

std::unique_ptr<Model> NewCnn(const ModelConfig::Cnn& config, DataShape data,
                              const Activations& activations);

}  // namespace tandem
