// Packs the pieces of a Scan of documents into examples of one context each. No piece is split, and
// no token sees another piece.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/scan.h"

namespace tandem {

// `pieces` are rows of the scan. Each in turn goes into the fullest example that has room for it.
absl::StatusOr<std::shared_ptr<const Dataset>> PackedExamples(std::shared_ptr<const Scan> scan,
                                                              const std::vector<int64_t>& pieces,
                                                              int context);
// Of all its rows, in their order.
absl::StatusOr<std::shared_ptr<const Dataset>> PackedExamples(
    const std::shared_ptr<const Scan>& scan, int context);

}  // namespace tandem
