// What the first rows of a table's file show of its columns, whatever its format. What is decided
// holds for the whole file: a later row that does not fit is an error, never a reason to read a
// column another way.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "worker/data/formats/cell_syntax.h"

namespace tandem {

// The head of a file is at most this.
inline constexpr size_t kHeadRecords = 1000;
inline constexpr size_t kHeadBytes = 4 << 20;
inline constexpr size_t kMostColumns = 1 << 17;

using TextRecord = std::vector<std::string>;
using TextRecords = absl::Span<const TextRecord>;

// What some cells show of the order of their days and months.
struct DateEvidence {
  void Add(std::string_view cell);

  // Some cell is spelled as 3/4/2025 is.
  bool depends_on_order = false;
  bool dotted = false;
  // By the first cell that is a date in only one order.
  Column::DateOrder order = Column::UNKNOWN_ORDER;
};

struct FileColumn {
  // Its name, or its number from 1.
  std::string name;
  // Whether it looks like numbers, unless the head has no value of it.
  std::optional<bool> numeric;
  bool dates = false;
  DateEvidence date_evidence;
  // It numbers the rows, as pandas, Polars and R do.
  bool index = false;
  // It lies between the two colons of a "::".
  bool gap = false;
  // The file says that it holds numbers or dates, so TableLayout::syntax is not for its cells.
  bool typed = false;
  bool list = false;
};

struct TableLayout {
  // Makes the name distinct, or the column's number if it is empty.
  void AddColumns(const std::vector<std::string>& written_names);
  std::vector<std::string> Names() const;
  int width() const { return static_cast<int>(columns.size()); }

  // The columns have names.
  bool header = false;
  CellSyntax syntax;
  std::vector<FileColumn> columns;
};

// What decides a file's decimal mark, besides its cells.
struct DecimalHints {
  const DataConfig& config;
  const TableRules& rules;
  // Files with semicolons come from countries with decimal commas.
  bool semicolons = false;
  // That of the training data, or of the files before this one; may be null.
  const Schema* known = nullptr;
};
absl::StatusOr<CellSyntax> ChooseSyntax(TextRecords head, const DecimalHints& hints);

// True also for "$1,200.50" and "12 %", so that they are refused and not taken for categories.
bool LooksLikeNumber(const CellSyntax& syntax, const std::string& cell);
// Numbers with a stray word among them are numbers, and the word is an error. Nothing if all are
// empty.
std::optional<bool> IsNumeric(const CellSyntax& syntax, TextRecords body, size_t column);
// Likewise.
bool HoldsDates(const CellSyntax& syntax, TextRecords body, size_t column);

// Sets what `body` shows of the columns that are not `typed`, and finds an index.
void ExamineColumns(TextRecords body, const TableRules& rules, TableLayout& layout);

}  // namespace tandem
