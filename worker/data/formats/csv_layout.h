// Works out from the head of a file how its table is written. What it decides holds for the whole
// file: a later row that does not fit is an error, never a reason to read a column another way.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/formats/column_builder.h"

namespace tandem {

// How cells spell numbers and empty values.
class CellSyntax {
 public:
  CellSyntax() = default;
  CellSyntax(const DataConfig& config, char decimal)
      : missing_(config.missing().begin(), config.missing().end()), decimal_(decimal) {}

  bool IsMissing(std::string_view cell) const;
  std::optional<double> Number(std::string_view cell) const {
    return decimal_ == '.' ? ParseNumber(cell) : NumberWithComma(cell);
  }
  char decimal() const { return decimal_; }

 private:
  static std::optional<double> NumberWithComma(std::string_view cell);

  std::vector<std::string> missing_;
  char decimal_ = '.';
};

struct CsvLayout {
  char delimiter = ',';
  CellSyntax syntax;
  // Records before the data: titles, and then the header if there is one.
  int titles = 0;
  bool header = false;
  // The header starts with an empty cell, as pandas and R write over their index.
  bool indexed = false;
  // For each column: its name, or its number from 1; and whether it looks like numbers, unless the
  // head has no value of it.
  std::vector<std::string> names;
  std::vector<std::optional<bool>> numeric;
  // The share of the head's records that have the usual number of cells.
  double regularity = 0;
};

// `known`, which may be null, helps to tell a header in a file of few rows.
absl::StatusOr<CsvLayout> SniffCsv(const Path& path, const DataConfig& config, const Schema* known);

}  // namespace tandem
