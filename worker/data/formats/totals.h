// Tells a row of totals from the data above it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "worker/data/formats/column_builder.h"

namespace tandem {

// As "Total", "Summe" and "North Total" do.
bool NamesTotals(std::string_view cell);

// One of a row's cells.
struct TotalsCell {
  std::string_view text;
  // In any row but a file's last, only such a cell is searched for a word for totals.
  bool leading = false;
  // Its column holds categories, and training has seen this one.
  bool category = false;
  bool known_category = false;
  // For a column of numbers: the cell's, and the sums of all that were read before it.
  std::optional<double> number;
  std::optional<ColumnBuilder::Sums> sums;
};

class TotalsFinder {
 public:
  explicit TotalsFinder(const DataConfig& config) : config_(config) {}

  // Of `cells`, only the sums are used.
  void StartFile(absl::Span<const TotalsCell> cells);
  // Whether rows before a file's last are still worth a look. They are not once a word for totals
  // has proved to be an ordinary category.
  bool looks_at_all_rows() const { return !disabled() && named_rows_ < 1000; }

  // Whether the row is one of totals, or an error if it may be. `where` is as in "a.csv:7".
  absl::StatusOr<bool> IsTotals(absl::Span<const TotalsCell> cells, bool last,
                                const std::string& where);
  absl::Status EndFile() const;
  void AddNotes(std::vector<std::string>& notes) const;

 private:
  bool disabled() const { return config_.has_totals() && !config_.totals(); }
  bool LeaveOut(absl::Span<const TotalsCell> cells, const std::string& where);

  const DataConfig& config_;
  // By cell: the sums at the file's start, and at its last row of totals.
  std::vector<ColumnBuilder::Sums> at_start_;
  std::vector<ColumnBuilder::Sums> at_subtotal_;
  int64_t left_out_ = 0;
  std::string first_left_out_;
  // The rows that have a word for totals and not their numbers, and the first of them.
  int64_t named_rows_ = 0;
  std::string first_named_;
  std::string first_name_;
  // A word such as "mean" has come before the last row, and so is a category.
  bool last_word_seen_ = false;
};

}  // namespace tandem
