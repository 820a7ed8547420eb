// ResNet-18 (He et al., 2015), with torchvision's names.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

std::unique_ptr<Model> NewResNet18(const ModelConfig::ResNet& config, DataShape data,
                                   const Activations& activations);

}  // namespace tandem
