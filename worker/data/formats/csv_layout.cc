#include "worker/data/formats/csv_layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "absl/strings/match.h"
#include "absl/types/span.h"
#include "worker/data/cells/dates.h"
#include "worker/data/formats/click_columns.h"
#include "worker/data/formats/csv_records.h"

namespace tandem {
namespace {

struct Head {
  char delimiter;
  std::vector<TextRecord> records;
  // The usual number of cells, and the share of the records that have it.
  size_t width = 0;
  double regularity = 0;
  absl::Status status;
};

absl::StatusOr<Head> ReadRecords(const Path& path, const DataConfig& config, char delimiter) {
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path, config.encoding()));
  CsvRecords reader(std::move(lines), delimiter);
  Head head{delimiter};
  std::map<size_t, int> widths;
  for (size_t bytes = 0; head.records.size() < kHeadRecords &&
                         (bytes < kHeadBytes || head.records.size() < 8) && reader.Next();) {
    if (reader.cells().size() > kMostColumns) {
      return reader.Error("this row is over the limit of ", kMostColumns, " columns");
    }
    head.records.emplace_back(reader.cells().begin(), reader.cells().end());
    for (const std::string_view cell : reader.cells()) bytes += cell.size() + sizeof(std::string);
    // Of equally common widths, the later: titles come first.
    if (++widths[reader.cells().size()] >= widths[head.width]) head.width = reader.cells().size();
  }
  head.status = reader.status();
  head.regularity = widths[head.width] / std::max(static_cast<double>(head.records.size()), 1.0);
  return head;
}

// Commas come last, because in "1,5;2,5" they are decimal marks.
absl::StatusOr<Head> ChooseDelimiter(const Path& path, const DataConfig& config,
                                     const Schema* known) {
  const auto fit = [](const Head& head) {
    return head.width < 2 ? 0 : head.regularity * (head.status.ok() ? 1 : 0.5);
  };
  std::optional<Head> best;
  for (const char delimiter : config.has_delimiter() ? config.delimiter() : std::string("\t;|,")) {
    ASSIGN_OR_RETURN(Head head, ReadRecords(path, config, delimiter));
    if (!best.has_value() || fit(head) > fit(*best) || fit(*best) == 0) best = std::move(head);
    // Under the lone name of a model's column, every line is one cell, as for ids like "auth0|7".
    if (known != nullptr && known->named() && !best->records.empty() &&
        best->records[0].size() == 1 &&
        std::ranges::count(known->columns(), best->records[0][0], &Column::name) > 0) {
      break;
    }
  }
  RETURN_IF_ERROR(best->status);
  if (best->records.empty()) return Invalid(path.string(), " has no rows");
  return *std::move(best);
}

bool IsKnownValue(const Schema* known, const std::string& cell) {
  return known != nullptr && std::ranges::any_of(known->columns(), [&](const Column& column) {
           return std::ranges::any_of(column.values(), [&](const std::string& value) {
             return column.folded() ? absl::EqualsIgnoreCase(value, cell) : value == cell;
           });
         });
}

struct HeaderHints {
  const CellSyntax& syntax;
  const DataConfig& config;
  const TableRules& rules;
  const Schema* known;
};

bool IsHeader(TextRecords records, const HeaderHints& hints) {
  const CellSyntax& syntax = hints.syntax;
  const DataConfig& config = hints.config;
  const Schema* known = hints.known;
  if (config.has_header()) return config.header();
  const TextRecord& first = records[0];
  const std::set<std::string_view> cells(first.begin(), first.end());
  if (!ParseNumber(config.label()).has_value() && config.has_label() &&
      cells.contains(config.label())) {
    return true;
  }
  if (known != nullptr && known->named() &&
      2 * std::ranges::count_if(known->columns(), [&](const Column& column) {
        return cells.contains(column.name());
      }) > known->columns_size()) {
    return true;
  }
  // pandas numbers the columns that have no names.
  if (first.size() > 3 &&
      std::ranges::all_of(std::views::iota(size_t{0}, first.size()),
                          [&](size_t i) { return first[i] == absl::StrCat(i); })) {
    return true;
  }
  // A word above numbers is a name. One that comes again in its column is not.
  int votes = 0;
  bool has_numbers = false;
  const TextRecords body = records.subspan(1);
  for (size_t column = 0; column < first.size(); ++column) {
    const std::string& cell = first[column];
    if (syntax.IsMissing(cell)) continue;
    if (IsNumeric(syntax, body, column).value_or(false)) {
      has_numbers = true;
      votes += LooksLikeNumber(syntax, cell) ? -1 : 2;
    } else if (hints.rules.dates() && HoldsDates(syntax, body, column)) {
      has_numbers = true;
      votes += ReadDate(cell).is_date() ? -1 : 2;
    } else if (LooksLikeNumber(syntax, cell) || IsKnownValue(known, cell) ||
               std::ranges::any_of(body, [&](const TextRecord& row) {
                 return column < row.size() && row[column] == cell;
               })) {
      --votes;
    }
  }
  if (has_numbers || known == nullptr) return has_numbers ? votes > 0 : votes == 0;
  // Hashed columns have no known values that could show the row to be data.
  if (votes == 0 && known->has_clicks() && std::ranges::any_of(first, NamesUserOrItem)) return true;
  const auto is_named = [&](const Column& column) { return cells.contains(column.name()); };
  return votes == 0 && known->named() &&
         (!known->hashed() || std::ranges::any_of(known->columns(), is_named));
}

// Whether its numbers rise in equal whole steps, as years and wavelengths in a header do.
bool IsScale(const TextRecord& record) {
  std::vector<double> numbers;
  for (const std::string& cell : record) {
    if (const std::optional<double> number = ParseNumber(cell)) numbers.push_back(*number);
  }
  if (numbers.size() < 3) return false;
  const double step = numbers[1] - numbers[0];
  return step >= 1 && step == std::floor(step) &&
         std::ranges::adjacent_find(numbers, [=](double a, double b) { return b - a != step; }) ==
             numbers.end();
}

// A row of the wrong width, or a mostly empty one, is a title only above a header. Otherwise it may
// be data, and only a lone word is passed over.
size_t CountTitles(const Head& head, const HeaderHints& hints) {
  const auto is_caption = [&](const TextRecord& record) {
    const auto filled = std::ssize(record) - std::ranges::count(record, "");
    return 2 * filled <= static_cast<int64_t>(head.width) &&
           std::ranges::any_of(record, [&](const std::string& cell) {
             return !cell.empty() && !hints.syntax.Number(cell).has_value();
           });
  };
  const TextRecords records = head.records;
  size_t titles = 0;
  while (titles + 1 < records.size() &&
         (records[titles].size() != head.width || is_caption(records[titles])))
    ++titles;
  if (IsHeader(records.subspan(titles), hints)) return titles;
  // Excel may name its delimiter on the first line.
  titles = records.size() > 1 && records[0][0].starts_with("sep=") ? 1 : 0;
  while (titles + 1 < records.size() && records[titles].size() == 1 && is_caption(records[titles]))
    ++titles;
  return titles;
}

}  // namespace

absl::StatusOr<CsvLayout> SniffCsv(const Path& path, const DataConfig& config,
                                   const TableRules& rules, const Schema* known) {
  ASSIGN_OR_RETURN(const Head head, ChooseDelimiter(path, config, known));
  const absl::StatusOr<CellSyntax> syntax =
      ChooseSyntax(head.records, {config, rules, head.delimiter == ';', known});
  RETURN_IF_ERROR(WithContext(path.string(), syntax.status()));
  const HeaderHints hints{*syntax, config, rules, known};
  CsvLayout csv{head.delimiter, static_cast<int>(CountTitles(head, hints)), head.regularity};
  const TextRecords table = TextRecords(head.records).subspan(csv.titles);
  TableLayout& layout = csv.table = {IsHeader(table, hints), *syntax};
  if (!layout.header && !config.has_header() && known == nullptr && table.size() > 1 &&
      IsScale(table[0]) && std::ranges::none_of(table.subspan(1), IsScale)) {
    return Invalid(path.string(),
                   ": its first row may be names or data; set data.header to true or false");
  }

  // A delimiter at the end of every row makes no column. A short file may just have an empty one.
  size_t width = layout.header ? table[0].size() : head.width;
  const size_t least = known != nullptr && !layout.header ? known->columns_size() : 1;
  while (width > least && std::ranges::all_of(table, [&](const TextRecord& record) {
           return record.size() < width || record[width - 1].empty();
         })) {
    --width;
  }
  TextRecord names = layout.header ? table[0] : TextRecord();
  names.resize(width);
  layout.AddColumns(names);
  ExamineColumns(table.subspan(layout.header ? 1 : 0), rules, layout);
  for (FileColumn& column : layout.columns)
    column.gap = head.delimiter == ':' && !column.numeric.has_value();
  return csv;
}

}  // namespace tandem
