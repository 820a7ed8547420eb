// Writes what `predict` gives for a file, as CSV.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tools/ctl/flags.h"
#include "tools/ctl/stored_model.h"

namespace tandem {

// A row for each of the file's, or from a ranking model for each user and rank. `write` gets the
// text piece by piece.
absl::Status WritePredictionTable(const StoredModel& model, const Flags& flags,
                                  absl::FunctionRef<absl::Status(std::string_view)> write);

}  // namespace tandem
