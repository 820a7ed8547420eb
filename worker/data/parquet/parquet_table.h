// A Parquet file with the columns that its writer saw, some of which are not stored in its pages.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "worker/data/parquet/parquet_file.h"

namespace tandem {

// pandas' index comes first, as it does in CSV. The folders between `base` and the file that are
// named as "year=2025" give columns of text, which come last.
absl::StatusOr<std::unique_ptr<ParquetFile>> OpenParquetTable(const Path& file, const Path& base);

}  // namespace tandem
