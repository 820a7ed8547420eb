// Which of the files in a folder hold a Parquet table, by their names alone, so that an upload and
// a bucket give the same files as a disk.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

// It ends in .parquet, .parq or .pq.
bool HasParquetExtension(const Path& file);
// Or has another name that writers of Parquet give.
bool IsNamedAsParquet(const Path& file);
// As Spark's _SUCCESS and _temporary are, and the checksums whose names start with a dot.
bool IsBookkeeping(std::string_view name);

// `names` are the paths of all the files below the folder, from there. Returns those that hold
// rows, in order; there may be none. It refuses a folder that is not just one table.
absl::StatusOr<std::vector<std::string>> ChooseParquetFiles(std::vector<std::string> names);

}  // namespace tandem
