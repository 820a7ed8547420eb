// Reads text through a model's tokenizer. The Scan's rows are pieces: runs of at most context + 1
// ids, each of which a model reads with nothing before it.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "worker/data/scan.h"

namespace tandem {

// A piece's ids are 32 bits. This bit marks one that the model is to predict, as an answer's are.
inline constexpr uint32_t kTargetBit = 1U << 31;

// Plain text, JSON Lines or Parquet, as scan.format says. The request has an `encoder`.
absl::Status ReadDocuments(const ScanRequest& request, Scan& scan);

}  // namespace tandem
