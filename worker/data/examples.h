// Turns the rows of a Scan into examples, by the schema that all workers share.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/scan.h"

namespace tandem {

// `context` is the length of an example of tokens. A schema that no data could have is an error.
absl::StatusOr<DataShape> ShapeOf(const Schema& schema, int context);

// A class that the schema lacks is an error. `config` says how training examples are varied.
absl::StatusOr<std::shared_ptr<const Dataset>> RowExamples(std::shared_ptr<const Scan> scan,
                                                           const Schema& schema,
                                                           const DataConfig& config);

// The rows from `first` on of `whole`, or of a seeded permutation of it.
std::shared_ptr<const Dataset> Part(std::shared_ptr<const Dataset> whole, int64_t first,
                                    int64_t size, std::optional<uint64_t> seed);

// Regression labels and NUMBER columns are divided by this.
inline double SpreadOf(const Column& column) {
  return column.deviation() > 0 ? column.deviation() : 1;
}

}  // namespace tandem
