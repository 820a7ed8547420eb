// How the cells of one file spell numbers and empty values.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/formats/column_builder.h"

namespace tandem {

// The cell without its outer spaces.
std::string_view TrimPadding(std::string_view cell);
// Likewise, and quick for most cells, which have one space before them or none.
inline std::string_view TrimCell(std::string_view cell) {
  if (cell.starts_with(' ')) cell.remove_prefix(1);
  const auto is_plain = [](char c) { return static_cast<signed char>(c) > ' '; };
  return cell.empty() || (is_plain(cell.front()) && is_plain(cell.back())) ? cell
                                                                           : TrimPadding(cell);
}

struct DecimalMark {
  char mark = '.';
  // The file or the job says that it is this one, which is otherwise only the likelier.
  bool certain = false;
  // The marks with which a cell such as "1,234" is refused, since it may be read two ways.
  std::string doubtful;
};

class CellSyntax {
 public:
  CellSyntax() = default;
  CellSyntax(const DataConfig& config, const DecimalMark& decimal, const TableRules& rules);

  bool IsMissing(std::string_view cell) const;
  // The numbers in data.missing, which count however they are spelled.
  const std::vector<double>& missing_numbers() const { return missing_numbers_; }

  std::optional<double> Number(std::string_view cell) const {
    if (const std::optional<double> plain = plain_first_ ? ParseNumber(cell) : std::nullopt)
      return plain;
    const double number = SpelledNumberOrNan(cell);
    return std::isnan(number) ? std::nullopt : std::optional(number);
  }
  bool IsDoubtful(std::string_view cell) const;
  const DecimalMark& decimal() const { return decimal_; }

 private:
  double SpelledNumberOrNan(std::string_view cell) const;

  std::vector<std::string> missing_;
  std::vector<double> missing_numbers_;
  DecimalMark decimal_;
  bool grouped_ = false;
  // pandas' <NA> and the \N of databases are empty cells.
  bool more_nulls_ = false;
  // Whatever ParseNumber takes is that number.
  bool plain_first_ = true;
};

}  // namespace tandem
