// A ModelState that is all on this worker's device, in flat buffers.
#pragma once

#include <memory>

#include "proto/job.pb.h"
#include "worker/model_state.h"

namespace tandem {

// `layout` must outlive it.
std::unique_ptr<ModelState> NewWholeState(const Job& job, const Layout* layout, Device* device);

}  // namespace tandem
