#include "worker/data/formats/table_layout.h"

#include <algorithm>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "worker/data/cells/dates.h"
#include "worker/data/cells/grouped_digits.h"

namespace tandem {
namespace {

char OtherMark(char mark) { return mark == '.' ? ',' : '.'; }

// Whether nine in ten of the column's values fit, or half of them and the others are one word.
std::optional<bool> MostFit(const CellSyntax& syntax, TextRecords body, size_t column,
                            absl::FunctionRef<bool(const std::string&)> fits) {
  size_t fitting = 0;
  size_t words = 0;
  const std::string* word = nullptr;
  bool one_word = true;
  for (const TextRecord& record : body) {
    if (column >= record.size() || syntax.IsMissing(record[column])) continue;
    if (fits(record[column])) {
      ++fitting;
      continue;
    }
    one_word = one_word && (word == nullptr || *word == record[column]);
    word = &record[column];
    if (9 * ++words > body.size() && !one_word) return false;
  }
  if (fitting + words == 0) return std::nullopt;
  return fitting >= 9 * words || (one_word && fitting >= words);
}

// The cells that are numbers with one mark for their decimal mark.
struct MarkUse {
  int count = 0;
  bool certain = false;
  // A column has both "950" and "1.250". A program that keeps the zero would have written
  // "950.000".
  bool looks_grouped = false;
  // Some of the cells are in a column of numbers.
  bool among_numbers = false;
  std::string example;
};

MarkUse FindUse(TextRecords head, const DecimalHints& hints, char mark) {
  const CellSyntax plain(hints.config, {mark}, TableRules());
  const CellSyntax grouped(hints.config, {mark}, hints.rules);
  const CellSyntax other(hints.config, {OtherMark(mark)}, hints.rules);
  size_t width = 0;
  for (const TextRecord& record : head) width = std::max(width, record.size());
  MarkUse use;
  for (size_t column = 0; column < width; ++column) {
    const int count_before = use.count;
    int grouped_cells = 0;
    bool short_integer = false;
    bool final_zero = false;
    for (const TextRecord& record : head) {
      if (column >= record.size()) continue;
      const std::string& cell = record[column];
      if (cell.find_first_of(".,") == std::string::npos) {
        short_integer |= cell.size() <= 3 && !plain.IsMissing(cell) && ParseNumber(cell);
      } else if (absl::StrContains(cell, mark) && plain.Number(cell).has_value()) {
        ++use.count;
        use.certain |= !MayBeThousands(cell, mark);
        use.example = cell;
        final_zero |= cell.ends_with('0');
      } else if (grouped.Number(cell).has_value() && !other.Number(cell).has_value()) {
        ++grouped_cells;
      }
    }
    use.looks_grouped |= short_integer && final_zero && hints.rules.grouped_digits();
    const auto is_numeric = [&] {
      return IsNumeric(grouped, head.subspan(head.size() > 1 ? 1 : 0), column) == true;
    };
    // Some addresses and codes look like grouped digits.
    if (grouped_cells > 0 && is_numeric()) {
      use.count += grouped_cells;
      use.certain = true;
    }
    use.among_numbers = use.among_numbers || (use.count > count_before && is_numeric());
  }
  return use;
}

absl::StatusOr<DecimalMark> ChooseDecimal(TextRecords head, const DecimalHints& hints) {
  if (hints.config.has_decimal()) return DecimalMark{hints.config.decimal()[0], /*certain=*/true};
  MarkUse point = FindUse(head, hints, '.');
  MarkUse comma = FindUse(head, hints, ',');
  // A category such as "1,2" must not turn another column's 1.125 into 1125.
  if (hints.rules.grouped_digits() && (hints.semicolons ? comma : point).among_numbers) {
    MarkUse& unusual = hints.semicolons ? point : comma;
    if (!unusual.among_numbers) unusual = MarkUse();
  }
  const char mark =
      std::pair(comma.certain, comma.count) > std::pair(point.certain, point.count) ? ',' : '.';
  const MarkUse& use = mark == '.' ? point : comma;
  const std::string other(hints.rules.grouped_digits() ? 1 : 0, OtherMark(mark));
  if (use.certain) return DecimalMark{mark, true, point.certain && comma.certain ? other : ""};

  const char usual = hints.semicolons ? ',' : '.';
  const char known = hints.known != nullptr ? hints.known->decimal()[0] : '\0';
  if (use.count == 0) {
    if (known == usual) return DecimalMark{known};
    return DecimalMark{'.', false, hints.semicolons && !other.empty() ? ".," : other};
  }
  if (known == usual || known == mark) return DecimalMark{known};
  if (known == 0 && mark == usual && !use.looks_grouped) return DecimalMark{mark, false, other};
  if (known == 0 && mark != usual && use.looks_grouped) return DecimalMark{usual};
  return Invalid("the mark in ", Quoted(use.example),
                 " may be decimal or may group thousands; say which is the decimal mark, with "
                 "--set data.decimal=. or --set data.decimal=,");
}

bool CountsRows(TextRecords body, size_t column) {
  const auto at = [&](size_t row) {
    return column < body[row].size() ? ParseOrNan(body[row][column]) : NAN;
  };
  // The last row may be one of totals.
  for (size_t row = 1; row + 1 < body.size(); ++row) {
    if (at(row) != at(0) + static_cast<double>(row)) return false;
  }
  return body.size() > 3;
}

// By the names that an index has after pandas, Polars, DuckDB or R has written or read it.
bool IsIndex(TextRecords body, const TableLayout& layout, int column) {
  const std::string& name = layout.columns[column].name;
  if (name.starts_with("__index_level_") || name.starts_with("Unnamed: 0") || name == "...1")
    return true;
  if (column > (layout.columns[0].index ? 1 : 0) || layout.width() < 2) return false;
  if (column == 0 && (name == "column0" || name == "column00"))
    return !layout.columns[1].name.starts_with("column");
  return (name == "index" || name == "level_0" || name == "row_nr") && CountsRows(body, column);
}

}  // namespace

void DateEvidence::Add(std::string_view cell) {
  const DateReadings date = ReadDate(cell);
  if (!date.is_date() || !date.depends_on_order) return;
  depends_on_order = true;
  dotted = date.dotted;
  if (order != Column::UNKNOWN_ORDER) return;
  if (std::isnan(date.month_first)) order = Column::DAY_FIRST;
  if (std::isnan(date.day_first)) order = Column::MONTH_FIRST;
}

void TableLayout::AddColumns(const std::vector<std::string>& written_names) {
  std::set<std::string> taken;
  for (std::string name : written_names) {
    const bool index = header && columns.empty() && name.empty();
    if (name.empty() || taken.contains(name))
      absl::StrAppend(&name, name.empty() ? "" : ".", columns.size() + 1);
    taken.insert(name);
    columns.push_back({.name = name, .index = index});
  }
}

std::vector<std::string> TableLayout::Names() const {
  std::vector<std::string> names;
  for (const FileColumn& column : columns) names.push_back(column.name);
  return names;
}

absl::StatusOr<CellSyntax> ChooseSyntax(TextRecords head, const DecimalHints& hints) {
  ASSIGN_OR_RETURN(const DecimalMark decimal, ChooseDecimal(head, hints));
  return CellSyntax(hints.config, decimal, hints.rules);
}

bool LooksLikeNumber(const CellSyntax& syntax, const std::string& cell) {
  if (syntax.Number(cell).has_value()) return true;
  if (std::ranges::none_of(cell, absl::ascii_isdigit)) return false;
  // As in 31.12.2020 or 1.2.3.
  if (std::ranges::count(cell, '.') > 1 && !absl::StrContains(cell, ',') &&
      cell.rfind('.') + 4 != cell.size())
    return false;
  const std::string bare = absl::StrReplaceAll(cell, {{",", ""},
                                                      {".", ""},
                                                      {" ", ""},
                                                      {"'", ""},
                                                      {"$", ""},
                                                      {"%", ""},
                                                      {"(", ""},
                                                      {")", ""},
                                                      {"€", ""},
                                                      {"£", ""},
                                                      {"−", ""},
                                                      {"\xC2\xA0", ""},
                                                      {"\xE2\x80\xAF", ""}});
  return ParseNumber(bare).has_value();
}

std::optional<bool> IsNumeric(const CellSyntax& syntax, TextRecords body, size_t column) {
  return MostFit(syntax, body, column,
                 [&](const std::string& cell) { return LooksLikeNumber(syntax, cell); });
}

bool HoldsDates(const CellSyntax& syntax, TextRecords body, size_t column) {
  return MostFit(syntax, body, column, [](const std::string& cell) {
           return ReadDate(cell).is_date() || cell == "NaT";
         }) == true;
}

void ExamineColumns(TextRecords body, const TableRules& rules, TableLayout& layout) {
  for (int i = 0; i < layout.width(); ++i) {
    FileColumn& column = layout.columns[i];
    column.index |= rules.index_columns() && layout.header && IsIndex(body, layout, i);
    if (column.typed || column.list) continue;
    column.numeric = IsNumeric(layout.syntax, body, i);
    if (!rules.dates() || column.numeric != false) continue;
    column.dates = HoldsDates(layout.syntax, body, i);
    for (const TextRecord& record : column.dates ? body : TextRecords()) {
      if (i < std::ssize(record)) column.date_evidence.Add(record[i]);
    }
  }
}

}  // namespace tandem
