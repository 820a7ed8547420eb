// Deals the row groups of Parquet files among a job's workers.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace tandem {

// Some rows of a row group.
struct RowRange {
  bool operator==(const RowRange&) const = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// For each row group, whose rows are given, the rows of one of `parts` parts. Each group goes whole
// to the part that has the fewest rows so far. Where that would leave one part a quarter larger
// than another, each group is cut into a piece for each part instead.
std::vector<RowRange> DealRowGroups(absl::Span<const int64_t> groups, int part, int parts);

}  // namespace tandem
