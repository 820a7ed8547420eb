// Loads part of the table in a model's file, which may itself be larger than memory.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "common/checkpoint/safetensors.h"
#include "common/table/table.h"

namespace tandem {

// A table with those of `keys` that the file has.
absl::StatusOr<Table> LoadStoredRows(const SafetensorsFile& file, const Layout::Table& layout,
                                     const absl::flat_hash_set<uint64_t>& keys);

}  // namespace tandem
