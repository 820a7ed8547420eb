// Cuts a Scan of tokens into a GPT's examples.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/scan.h"

namespace tandem {

// The whole windows of `context` tokens from `begin` to `end`.
absl::StatusOr<std::shared_ptr<const Dataset>> TokenExamples(std::shared_ptr<const Scan> scan,
                                                             const Schema& schema, int context,
                                                             int64_t begin, int64_t end);

}  // namespace tandem
