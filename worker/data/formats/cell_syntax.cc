#include "worker/data/formats/cell_syntax.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "worker/data/cells/grouped_digits.h"

namespace tandem {

// Spreadsheets pad with no-break spaces too.
std::string_view TrimPadding(std::string_view cell) {
  constexpr std::string_view kNoBreak = "\xC2\xA0";
  while (!cell.empty() &&
         (cell.front() == ' ' || cell.front() == '\t' || cell.starts_with(kNoBreak))) {
    cell.remove_prefix(cell.front() == kNoBreak[0] ? 2 : 1);
  }
  while (!cell.empty() && (cell.back() == ' ' || cell.back() == '\t' || cell.ends_with(kNoBreak))) {
    cell.remove_suffix(cell.back() == kNoBreak[1] ? 2 : 1);
  }
  return cell;
}

CellSyntax::CellSyntax(const DataConfig& config, const DecimalMark& decimal,
                       const TableRules& rules)
    : missing_(config.missing().begin(), config.missing().end()),
      decimal_(decimal),
      grouped_(rules.grouped_digits()),
      more_nulls_(rules.canonical_values()),
      plain_first_(decimal.mark == '.' && !absl::StrContains(decimal.doubtful, '.')) {
  for (const std::string& word : missing_) {
    if (const std::optional<double> number = ParseNumber(word); number && rules.canonical_values())
      missing_numbers_.push_back(*number);
  }
}

bool CellSyntax::IsMissing(std::string_view cell) const {
  if (cell.empty() || cell == "?") return true;
  if (cell.size() <= 4 && (cell[0] == 'n' || cell[0] == 'N' || cell[0] == '#')) {
    for (const char* word : {"na", "n/a", "#n/a", "nan", "null"}) {
      if (absl::EqualsIgnoreCase(cell, word)) return true;
    }
  }
  if (cell.size() <= 4 && more_nulls_ && (cell == "<NA>" || cell == "\\N")) return true;
  return std::ranges::find(missing_, cell) != missing_.end();
}

bool CellSyntax::IsDoubtful(std::string_view cell) const {
  return std::ranges::any_of(decimal_.doubtful, [&](char mark) {
    return MayBeThousands(cell, mark) &&
           ParseNumber(Ungrouped(cell, mark == '.' ? ',' : '.').value_or("")).has_value();
  });
}

double CellSyntax::SpelledNumberOrNan(std::string_view cell) const {
  if (IsDoubtful(cell)) return NAN;
  if (grouped_) {
    const std::optional<std::string> plain = Ungrouped(cell, decimal_.mark);
    return plain.has_value() ? ParseOrNan(*plain) : NAN;
  }
  if (decimal_.mark == '.' || absl::StrContains(cell, '.')) return NAN;
  std::string dotted(cell);
  std::ranges::replace(dotted, ',', '.');
  return ParseOrNan(dotted);
}

}  // namespace tandem
