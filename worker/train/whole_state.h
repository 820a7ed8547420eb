// A ModelState that is all on this worker's device, in flat buffers.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/nn/model.h"
#include "worker/train/model_state.h"

namespace tandem {

// `model` must outlive it.
std::unique_ptr<ModelState> NewWholeState(const Job& job, const Model& model, Device* device);

}  // namespace tandem
