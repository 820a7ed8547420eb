// A guest's stored model, in the types and files that its own library loads.
#pragma once

#include "absl/status/statusor.h"
#include "common/checkpoint/safetensors.h"

namespace tandem {

// Follows the ModelConfig.Export in the card of `stored`, and returns the file that has the
// tensors.
absl::StatusOr<Path> PublishGuestModel(const SafetensorsFile& stored, const Path& folder);

}  // namespace tandem
