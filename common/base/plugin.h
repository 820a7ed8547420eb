// Loads a library of Tandem's own that only some jobs need.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"

namespace tandem {

// Returns the address of `symbol` in lib/`file`. `users` starts the error, as in "Parquet files".
absl::StatusOr<const void*> LoadPlugin(const char* file, const char* symbol,
                                       std::string_view users);

}  // namespace tandem
