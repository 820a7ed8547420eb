// Criteo's click logs: a label, 13 counts and 26 categories on each line, separated by tabs. A
// count is a category too, once it has been cut to three significant bits.

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "kernels/ops/portable.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/csv_records.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_columns.h"

namespace tandem {
namespace {

constexpr size_t kCounts = 13;
constexpr size_t kColumns = 39;

std::string NameOf(size_t column) {
  return column < kCounts ? absl::StrCat("I", column + 1) : absl::StrCat("C", column + 1 - kCounts);
}

bool IsCriteoHeader(absl::Span<const std::string_view> cells) {
  return cells.size() >= kColumns &&
         absl::EqualsIgnoreCase(cells[cells.size() - kColumns], NameOf(0));
}

class CriteoReader {
 public:
  CriteoReader(const ScanRequest& request, Scan& scan)
      : request_(request), scan_(scan), syntax_(request.config, DecimalMark(), TableRules()) {}

  absl::Status ReadFile(const Path& file) {
    ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, request_.config.encoding()));
    CsvRecords records(std::move(lines), '\t');
    // The first row of a file to predict for shows whether it has labels.
    for (size_t width = 0; records.Next();) {
      const absl::Span<const std::string_view> cells = records.cells();
      if (width == 0 && IsCriteoHeader(cells)) continue;
      if (width == 0) {
        width = !request_.needs_labels && cells.size() == kColumns ? kColumns : kColumns + 1;
        RETURN_IF_ERROR(WithContext(file.string(), FindKeptColumns(width > kColumns)));
      }
      if (cells.size() < width ||
          !std::ranges::all_of(cells.subspan(width), &std::string_view::empty)) {
        return records.Error("this row has ", cells.size(), " cells, and Criteo's have ", width,
                             ", separated by tabs");
      }
      const double label = request_.needs_labels ? ParseOrNan(cells[0]) : 0;
      if (label != 0 && label != 1)
        return records.Error("the label is ", Quoted(cells[0]), ", and must be 0 or 1");
      if (request_.needs_labels) labels_.AddNumber(label);
      RETURN_IF_ERROR(ParseRow(records, cells.subspan(width - kColumns, kColumns)));
      for (const int place : kept_) RETURN_IF_ERROR(scan_.kept.Add(cells[place]));
      RETURN_IF_ERROR(scan_.AddRow(label, absl::MakeSpan(row_)));
    }
    return records.status();
  }

  absl::Status Finish() {
    Schema& schema = scan_.schema;
    schema.set_kind(Schema::TABLE);
    schema.set_hashed(true);
    for (size_t i = 0; i < kColumns; ++i) {
      Column& column = *schema.add_columns();
      builders_[i].Finish(column);
      column.set_name(NameOf(i));
      column.set_kind(Column::CATEGORY);
    }
    scan_.origins.resize(kColumns);
    schema.mutable_label()->set_name("label");
    return labels_.Finish(request_, *schema.mutable_label());
  }

 private:
  absl::Status FindKeptColumns(bool labelled) {
    TableLayout layout{.header = true};
    if (labelled) layout.columns.push_back({"label"});
    for (size_t i = 0; i < kColumns; ++i) layout.columns.push_back({NameOf(i)});
    kept_.clear();
    scan_.kept_names.clear();
    for (const std::string& name : request_.keep) {
      ASSIGN_OR_RETURN(const int place, FindColumn(layout, "--keep", name));
      kept_.push_back(place);
      scan_.kept_names.push_back(layout.columns[place].name);
    }
    return absl::OkStatus();
  }

  absl::Status ParseRow(const CsvRecords& records, absl::Span<const std::string_view> cells) {
    for (size_t i = 0; i < kColumns; ++i) {
      if (syntax_.IsMissing(cells[i])) {
        builders_[i].AddMissing();
        row_[i] = NAN;
      } else if (i >= kCounts) {
        row_[i] = builders_[i].AddHashed(cells[i]);
      } else if (const double count = ParseOrNan(cells[i]); count == std::floor(count)) {
        builders_[i].AddNumber(count);
        row_[i] = ops::BitsOf(static_cast<float>(count)) >> 21;
      } else {
        return records.Error("column ", NameOf(i), " holds whole numbers, but has ",
                             Quoted(cells[i]));
      }
    }
    return absl::OkStatus();
  }

  const ScanRequest& request_;
  Scan& scan_;
  const CellSyntax syntax_;
  std::array<ColumnBuilder, kColumns> builders_;
  LabelBuilder labels_;
  std::array<double, kColumns> row_{};
  std::vector<int> kept_;
};

}  // namespace

bool LooksLikeCriteo(std::string_view line) {
  const std::vector<std::string_view> cells =
      absl::StrSplit(line, absl::MaxSplits('\t', kColumns + 1));
  if (cells.size() != kColumns + 1 || (cells[0] != "0" && cells[0] != "1")) return false;
  const auto is_count = [](std::string_view cell) {
    const double count = ParseOrNan(cell);
    return cell.empty() || count == std::floor(count);
  };
  const auto categories = cells.begin() + 1 + kCounts;
  return std::all_of(cells.begin(), categories, is_count) &&
         !std::all_of(categories, cells.end(), is_count);
}

bool IsCriteo(const Schema& schema) {
  return schema.hashed() && !schema.named() && !schema.columns().empty() &&
         schema.columns(0).name() == NameOf(0);
}

absl::Status ReadCriteo(const ScanRequest& request, Scan& scan) {
  CriteoReader reader(request, scan);
  for (const Path& file : request.files) RETURN_IF_ERROR(reader.ReadFile(file));
  return reader.Finish();
}

}  // namespace tandem
