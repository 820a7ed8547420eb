#include "worker/data/formats/csv_layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/types/span.h"
#include "worker/data/formats/csv_records.h"

namespace tandem {
namespace {

using Record = std::vector<std::string>;
using Records = absl::Span<const Record>;

constexpr size_t kHeadRecords = 1000;
constexpr size_t kHeadBytes = 4 << 20;
constexpr size_t kMostColumns = 1 << 17;

struct Head {
  char delimiter;
  std::vector<Record> records;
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
    // Under the name of a model's one column, every line is one cell.
    if (known != nullptr && known->named() && known->columns_size() == 1 &&
        !best->records.empty() && best->records[0] == Record{known->columns(0).name()}) {
      break;
    }
  }
  RETURN_IF_ERROR(best->status);
  if (best->records.empty()) return Invalid(path.string(), " has no rows");
  return *std::move(best);
}

// As in "1,234", which is a thousand times larger in some countries than in others.
bool MayBeThousands(std::string_view cell, char mark) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  const size_t at = cell.find(mark);
  return at >= 1 && at <= 3 && cell.size() == at + 4 && cell[0] != '0';
}

absl::StatusOr<char> ChooseDecimal(const Path& path, const DataConfig& config, const Head& head) {
  if (config.has_decimal()) return config.decimal()[0];
  struct Use {
    int count = 0;
    bool certain = false;
    std::string example;
  };
  std::map<char, Use> uses;
  for (const char mark : {'.', ','}) {
    const CellSyntax syntax(config, mark);
    for (const std::string& cell : std::views::join(head.records)) {
      if (!absl::StrContains(cell, mark) || !syntax.Number(cell).has_value()) continue;
      Use& use = uses[mark];
      ++use.count;
      use.certain = use.certain || !MayBeThousands(cell, mark);
      use.example = cell;
    }
  }
  const auto strength = [&](char mark) { return std::pair(uses[mark].certain, uses[mark].count); };
  const char mark = strength(',') > strength('.') ? ',' : '.';
  // Files with semicolons come from countries with decimal commas, and the others from those
  // without.
  if (uses[mark].count == 0 || uses[mark].certain || (mark == ',') == (head.delimiter == ';')) {
    return mark;
  }
  return Invalid(
      path.string(), ": the mark in ", Quoted(uses[mark].example),
      " may be decimal or may group thousands; set data.decimal, or remove the grouping");
}

// True also for "$1,200.50" and "12 %", so that they are refused and not taken for categories.
bool LooksLikeNumber(const CellSyntax& syntax, const std::string& cell) {
  if (syntax.Number(cell).has_value()) return true;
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

// Numbers with a stray word among them are numbers, and the word is an error. Nothing if all are
// empty.
std::optional<bool> IsNumeric(const CellSyntax& syntax, Records body, size_t column) {
  size_t numbers = 0;
  size_t words = 0;
  std::set<std::string_view> distinct;
  for (const Record& record : body) {
    if (column >= record.size() || syntax.IsMissing(record[column])) continue;
    if (LooksLikeNumber(syntax, record[column])) {
      ++numbers;
    } else {
      ++words;
      distinct.insert(record[column]);
    }
  }
  if (numbers + words == 0) return std::nullopt;
  return numbers >= 9 * words || (distinct.size() == 1 && numbers >= words);
}

bool IsKnownValue(const Schema* known, const std::string& cell) {
  return known != nullptr && std::ranges::any_of(known->columns(), [&](const Column& column) {
           return std::ranges::find(column.values(), cell) != column.values().end();
         });
}

bool IsHeader(Records records, const CellSyntax& syntax, const DataConfig& config,
              const Schema* known) {
  if (config.has_header()) return config.header();
  const Record& first = records[0];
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
  const Records body = records.subspan(1);
  for (size_t column = 0; column < first.size(); ++column) {
    const std::string& cell = first[column];
    if (syntax.IsMissing(cell)) continue;
    if (IsNumeric(syntax, body, column).value_or(false)) {
      has_numbers = true;
      votes += LooksLikeNumber(syntax, cell) ? -1 : 2;
    } else if (LooksLikeNumber(syntax, cell) || IsKnownValue(known, cell) ||
               std::ranges::any_of(body, [&](const Record& row) {
                 return column < row.size() && row[column] == cell;
               })) {
      --votes;
    }
  }
  if (has_numbers || known == nullptr) return has_numbers ? votes > 0 : votes == 0;
  // Hashed columns have no known values that could show the row to be data.
  const auto is_named = [&](const Column& column) { return cells.contains(column.name()); };
  return votes == 0 && known->named() &&
         (!known->hashed() || std::ranges::any_of(known->columns(), is_named));
}

// Whether its numbers rise in equal whole steps, as years and wavelengths in a header do.
bool IsScale(const Record& record) {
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
size_t CountTitles(const Head& head, const CellSyntax& syntax, const DataConfig& config,
                   const Schema* known) {
  const auto is_caption = [&](const Record& record) {
    const auto filled = std::ssize(record) - std::ranges::count(record, "");
    return 2 * filled <= static_cast<int64_t>(head.width) &&
           std::ranges::any_of(record, [&](const std::string& cell) {
             return !cell.empty() && !syntax.Number(cell).has_value();
           });
  };
  const Records records = head.records;
  size_t titles = 0;
  while (titles + 1 < records.size() &&
         (records[titles].size() != head.width || is_caption(records[titles])))
    ++titles;
  if (IsHeader(records.subspan(titles), syntax, config, known)) return titles;
  // Excel may name its delimiter on the first line.
  titles = records.size() > 1 && records[0][0].starts_with("sep=") ? 1 : 0;
  while (titles + 1 < records.size() && records[titles].size() == 1 && is_caption(records[titles]))
    ++titles;
  return titles;
}

}  // namespace

bool CellSyntax::IsMissing(std::string_view cell) const {
  if (cell.empty() || cell == "?") return true;
  if (cell.size() <= 4 && (cell[0] == 'n' || cell[0] == 'N' || cell[0] == '#')) {
    for (const char* word : {"na", "n/a", "#n/a", "nan", "null"}) {
      if (absl::EqualsIgnoreCase(cell, word)) return true;
    }
  }
  return std::ranges::find(missing_, cell) != missing_.end();
}

std::optional<double> CellSyntax::NumberWithComma(std::string_view cell) {
  if (absl::StrContains(cell, '.')) return std::nullopt;
  std::string dotted(cell);
  std::ranges::replace(dotted, ',', '.');
  return ParseNumber(dotted);
}

absl::StatusOr<CsvLayout> SniffCsv(const Path& path, const DataConfig& config,
                                   const Schema* known) {
  ASSIGN_OR_RETURN(const Head head, ChooseDelimiter(path, config, known));
  ASSIGN_OR_RETURN(const char decimal, ChooseDecimal(path, config, head));
  CsvLayout layout{head.delimiter, CellSyntax(config, decimal)};
  layout.regularity = head.regularity;
  layout.titles = static_cast<int>(CountTitles(head, layout.syntax, config, known));
  const Records table = Records(head.records).subspan(layout.titles);
  layout.header = IsHeader(table, layout.syntax, config, known);
  if (!layout.header && !config.has_header() && known == nullptr && table.size() > 1 &&
      IsScale(table[0]) && std::ranges::none_of(table.subspan(1), IsScale)) {
    return Invalid(path.string(),
                   ": its first row may be names or data; set data.header to true or false");
  }

  layout.indexed = layout.header && table[0][0].empty();

  // A delimiter at the end of every row makes no column. A short file may just have an empty one.
  size_t width = layout.header ? table[0].size() : head.width;
  const size_t least = known != nullptr && !layout.header ? known->columns_size() : 1;
  while (width > least && std::ranges::all_of(table, [&](const Record& record) {
           return record.size() < width || record[width - 1].empty();
         })) {
    --width;
  }
  std::set<std::string> taken;
  for (size_t column = 0; column < width; ++column) {
    std::string name = layout.header ? table[0][column] : "";
    if (name.empty() || taken.contains(name))
      absl::StrAppend(&name, name.empty() ? "" : ".", column + 1);
    taken.insert(name);
    layout.names.push_back(name);
    layout.numeric.push_back(
        IsNumeric(layout.syntax, table.subspan(layout.header ? 1 : 0), column));
  }
  return layout;
}

}  // namespace tandem
