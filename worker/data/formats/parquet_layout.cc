#include "worker/data/formats/parquet_layout.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/status.h"
#include "utf8_validity.h"

namespace tandem {
namespace {

using ParquetType = ParquetColumn::Type;

// The columns of text that may be read, and the first of integers, which may be an index.
std::vector<int> ColumnsToSniff(const ParquetFooter& footer, const TableLayout& layout,
                                const DataConfig& config, const Schema* known) {
  const absl::flat_hash_set<std::string_view> ignored(config.ignore().begin(),
                                                      config.ignore().end());
  absl::flat_hash_set<std::string_view> used;
  if (known != nullptr) {
    used.insert(known->label().name());
    for (const Column& column : known->columns()) {
      if (column.kind() != Column::IGNORED) used.insert(column.name());
    }
  }
  std::vector<int> columns;
  for (int i = 0; i < layout.width(); ++i) {
    const std::string& name = layout.columns[i].name;
    const ParquetType type = footer.columns[i].type;
    if (!footer.columns[i].list && !ignored.contains(name) &&
        (known == nullptr || !known->named() || used.contains(name)) &&
        (type == ParquetType::kText || (i < 2 && type == ParquetType::kInteger))) {
      columns.push_back(i);
    }
  }
  return columns;
}

// The cells of other columns are left empty.
absl::StatusOr<std::vector<TextRecord>> ReadParquetHead(ParquetFile& file,
                                                        const std::vector<int>& columns) {
  std::vector<TextRecord> head;
  size_t bytes = 0;
  const auto wants_more = [&] {
    return !columns.empty() && head.size() < kHeadRecords &&
           (bytes < kHeadBytes || head.size() < 8);
  };
  for (int group = 0; group < std::ssize(file.footer().row_groups) && wants_more(); ++group) {
    RETURN_IF_ERROR(file.StartRowGroup(group, columns, kHeadRecords));
    while (wants_more()) {
      ASSIGN_OR_RETURN(const int rows, file.NextRun(1));
      if (rows == 0) break;
      TextRecord& record = head.emplace_back(file.footer().columns.size());
      for (const int column : columns) {
        record[column] = std::string(TrimCell(file.TextAt(column, 0)));
        bytes += record[column].size();
      }
      bytes += record.size() * sizeof(std::string);
    }
  }
  return head;
}

// pandas makes floats of a file's integers if one of them is null.
bool AreAlike(const ParquetColumn& a, const ParquetColumn& b) {
  const auto kind = [](const ParquetColumn& column) {
    return column.type == ParquetType::kInteger ? ParquetType::kReal : column.type;
  };
  const auto fits = [](const ParquetColumn& untyped, const ParquetColumn& other) {
    return untyped.type == ParquetType::kNull && (!untyped.list || other.list);
  };
  return fits(a, b) || fits(b, a) || (a.list == b.list && kind(a) == kind(b));
}

}  // namespace

absl::StatusOr<TableLayout> SniffParquet(const Path& path, ParquetFile& file,
                                         const ScanRequest& request, const Schema* known) {
  const ParquetFooter& footer = file.footer();
  if (footer.columns.size() > kMostColumns)
    return Invalid(path.string(), " is over the limit of ", kMostColumns, " columns");
  std::vector<std::string> names;
  for (const ParquetColumn& column : footer.columns) {
    if (!utf8_range::IsStructurallyValid(column.name)) {
      return Invalid(path.string(), ": the name of column ", names.size() + 1,
                     " is not UTF-8; the file is damaged");
    }
    names.emplace_back(TrimCell(column.name));
  }
  TableLayout layout{.header = true};
  layout.AddColumns(names);
  for (int i = 0; i < layout.width(); ++i) {
    const ParquetColumn& stored = footer.columns[i];
    FileColumn& column = layout.columns[i];
    column.list = stored.list;
    if (stored.type == ParquetType::kNull && known != nullptr) {
      const auto same = std::ranges::find(known->columns(), column.name, &Column::name);
      column.list |= same != known->columns().end() && same->longest_list() > 0;
    }
    column.typed = stored.type != ParquetType::kText;
    column.dates = stored.has_numbers() && stored.type == ParquetType::kDate;
    if (stored.list || (column.typed && stored.type != ParquetType::kNull))
      column.numeric = stored.has_numbers() && !column.dates;
  }
  ASSIGN_OR_RETURN(const std::vector<TextRecord> head,
                   ReadParquetHead(file, ColumnsToSniff(footer, layout, request.config, known)));
  const TableRules& rules = request.rules.table_rules();
  absl::StatusOr<CellSyntax> syntax = ChooseSyntax(head, {request.config, rules, false, known});
  RETURN_IF_ERROR(WithContext(path.string(), syntax.status()));
  layout.syntax = *std::move(syntax);
  ExamineColumns(head, rules, layout);
  return layout;
}

absl::Status CheckSameColumns(const ParquetFooter& footer, const TableLayout& layout,
                              const ParquetFooter& first, const Path& first_path,
                              const DataConfig& config) {
  absl::flat_hash_map<std::string_view, const ParquetColumn*> earlier;
  for (const ParquetColumn& column : first.columns) earlier.emplace(column.name, &column);
  for (int i = 0; i < layout.width(); ++i) {
    const ParquetColumn& column = footer.columns[i];
    if (layout.columns[i].index || std::ranges::count(config.ignore(), layout.columns[i].name) > 0)
      continue;
    const auto found = earlier.find(column.name);
    if (found == earlier.end()) {
      return Invalid("column ", Quoted(column.name), " is not in ", first_path.string(),
                     "; write all the files with the same columns");
    }
    if (!AreAlike(column, *found->second)) {
      return Invalid("column ", Quoted(column.name), " has the type ", Quoted(column.type_name),
                     " here and ", Quoted(found->second->type_name), " in ", first_path.string(),
                     "; write all the files with the same types, or leave it out with data.ignore");
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem
