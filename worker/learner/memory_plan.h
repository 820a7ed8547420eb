// Decides whether a Llama recomputes its activations, and refuses one that cannot fit, before any
// of its memory is taken.
#pragma once

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "worker/data/dataset.h"
#include "worker/nn/model.h"

namespace tandem {

// Returns Activations::recompute for the rest of `activations`. It is false for any other model.
absl::StatusOr<bool> ChooseRecomputation(const Job& job, const JobData& data,
                                         const Activations& activations);

// Adds to a Llama's lack of memory the settings that would let it need less.
absl::Status WithMemoryAdvice(const Job& job, const absl::Status& status);

}  // namespace tandem
