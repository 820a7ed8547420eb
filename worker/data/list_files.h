// From a path, a glob or a folder to the files that a reader is given.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/roots.h"

namespace tandem {

// The files of a glob, in the order of their names. A name that exists is not taken for a glob.
absl::StatusOr<std::vector<Path>> Expand(const Path& pattern);

// Likewise within `roots`. A folder of Parquet files stands for those, and any other for itself.
absl::StatusOr<std::vector<Path>> ListDataFiles(const Path& pattern, const Roots& roots,
                                                std::vector<std::string>& notes);

// The folder itself, or the one above the file or above the glob's first wildcard.
Path BaseFolder(const Path& pattern);

}  // namespace tandem
