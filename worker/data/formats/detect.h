// Tells a file's format from its first bytes.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "worker/data/scan.h"

namespace tandem {

// What the model needs, which settles a file that could be read two ways.
enum class Wanted : uint8_t { kAnything, kRows, kTokens, kKeys, kRatings, kClicks };
Wanted WantedBy(const ModelConfig& model);

// By its name or its first bytes.
bool IsParquet(const Path& path);

absl::StatusOr<DataConfig::Format> DetectFormat(const Path& path, const DataConfig& config,
                                                Wanted wanted);

}  // namespace tandem
