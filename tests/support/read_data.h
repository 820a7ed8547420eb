// Reads files in the test's folder as a job would.
#pragma once

#include <string>
#include <vector>

#include "tests/support/expect.h"
#include "worker/data/load_data.h"

namespace tandem {

// Each row is an example's features, written out in full, and then its class or its scaled number.
using Matrix = std::vector<std::vector<float>>;
Matrix RowsOf(const Dataset& dataset, const DataShape& shape);

// `data` is the text of a DataConfig, and `rest` of the job around it.
absl::StatusOr<JobData> Load(const std::string& data, const std::string& rest = "");

// The rows of a file that is its own test data.
absl::StatusOr<Matrix> RowsOfFile(const std::string& name, const std::string& contents,
                                  const std::string& data = "");

// What `tandem data inspect` gives as the file's digest.
absl::StatusOr<uint64_t> DigestOf(const std::string& contents, const std::string& data = "");

}  // namespace tandem
