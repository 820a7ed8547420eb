// From a job's `model` to the model.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// Whether the model can take such data, `rows` at a time.
absl::Status CheckFit(const ModelConfig& config, DataShape data, int rows);

// The caller checks the status of the arena.
absl::StatusOr<std::unique_ptr<Model>> NewModel(const ModelConfig& config, DataShape data,
                                                const Activations& activations);

}  // namespace tandem
