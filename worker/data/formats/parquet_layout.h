// Works out from a Parquet file's types, and from the head of its text, how its table is written.
#pragma once

#include "absl/status/statusor.h"
#include "worker/data/formats/table_layout.h"
#include "worker/data/parquet/parquet_file.h"
#include "worker/data/scan.h"

namespace tandem {

// `known` may be null.
absl::StatusOr<TableLayout> SniffParquet(const Path& path, ParquetFile& file,
                                         const ScanRequest& request, const Schema* known);

// An error unless a file of one table has the columns of the table's first, with like types. Those
// in data.ignore may differ.
absl::Status CheckSameColumns(const ParquetFooter& footer, const TableLayout& layout,
                              const ParquetFooter& first, const Path& first_path,
                              const DataConfig& config);

}  // namespace tandem
