// The models with an embedding table. All are a factorization machine: sparse linear has no
// factors, matrix factorization has two keys an example, and DeepFM adds a network on the vectors.
// A ranking is matrix factorization with several candidate items in each example.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// It has one output for each candidate. Its tensors are bias, and for DeepFM deep.0.weight,
// deep.0.bias and so on.
std::unique_ptr<Model> NewFactorization(const ModelConfig& config, DataShape data,
                                        const Activations& activations);

}  // namespace tandem
