// The examples for a language model, as JSON objects: the lines of JSON Lines, or Parquet's rows.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "worker/data/scan.h"

namespace tandem {

// Passes `take` the text of each object in the request's files, which are as scan.format says. An
// InvalidArgument error of `take` is given the file and the line or row.
absl::Status ForEachObject(const ScanRequest& request, Scan& scan,
                           absl::FunctionRef<absl::Status(std::string_view)> take);

// For a look at a Parquet file with no model in mind: whether it has documents and no label.
bool ParquetHoldsDocuments(const Path& file, const DataConfig& config);

}  // namespace tandem
