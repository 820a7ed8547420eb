// Parquet: reads the rows of one or more files into one table, a run of each column at a time.

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "common/base/status.h"
#include "worker/data/formats/parquet_layout.h"
#include "worker/data/formats/parquet_shares.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_builder.h"
#include "worker/data/parquet/parquet_table.h"

namespace tandem {
namespace {

// Arrow decodes many rows at once. They are converted in runs that fit the processor's cache.
constexpr int kDecodedRows = 1 << 15;
constexpr int kCellsInRun = 1 << 15;

class ParquetFileReader {
 public:
  ParquetFileReader(const Path& path, ParquetFile& file, const ScanRequest& request,
                    TableBuilder& table, Scan& scan)
      : path_(path),
        file_(file),
        columns_(file.footer().columns),
        request_(request),
        table_(table),
        scan_(scan),
        runs_(columns_.size()),
        texts_(columns_.size()) {}

  // `share` is by row group.
  absl::Status Read(TableLayout layout, absl::Span<const RowRange> share) {
    RETURN_IF_ERROR(table_.StartFile(
        path_, std::move(layout),
        [&](int place, DateEvidence& evidence) { return SearchDates(place, evidence); }));
    RETURN_IF_ERROR(WithContext(path_.string(), ChooseWhatToRead()));
    const std::vector<int64_t>& groups = file_.footer().row_groups;
    rows_ = std::reduce(groups.begin(), groups.end());
    for (int64_t group = 0, start = 0; group < std::ssize(groups); start += groups[group++]) {
      if (share[group].begin < share[group].end)
        RETURN_IF_ERROR(ReadGroup(static_cast<int>(group), start, share[group]));
    }
    return table_.EndFile();
  }

 private:
  // What is known of the `texts` that a column last gave.
  struct KnownTexts {
    static constexpr double kUnread = -std::numeric_limits<double>::infinity();
    // What the column's CellReader makes of each.
    std::vector<double> values;
    std::optional<bool> name_totals;
  };

  absl::Status SearchDates(int place, DateEvidence& evidence) {
    for (int group = 0; group < std::ssize(file_.footer().row_groups); ++group) {
      RETURN_IF_ERROR(file_.StartRowGroup(group, {place}, kDecodedRows));
      for (int rows = 1; rows > 0;) {
        ASSIGN_OR_RETURN(rows, file_.NextRun(kDecodedRows));
        for (int row = 0; row < rows; ++row) evidence.Add(TrimCell(file_.TextAt(place, row)));
        if (evidence.order != Column::UNKNOWN_ORDER) return absl::OkStatus();
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckReadable(const ParquetColumn& column) const {
    const bool vectors = column.list && column.type == ParquetColumn::Type::kReal &&
                         scan_.rows() == 0 && request_.known == nullptr &&
                         std::ranges::count(request_.config.categorical(), column.name) == 0;
    if (column.type != ParquetColumn::Type::kNested && !vectors) return absl::OkStatus();
    return Invalid("column ", Quoted(column.name), " has the type ", Quoted(column.type_name),
                   ", and a table takes numbers, dates, text, and lists of integers or text; give "
                   "each value a column of its own, or leave it out with data.ignore");
  }

  absl::Status ChooseWhatToRead() {
    for (int place = 0; place < std::ssize(columns_); ++place) {
      const ParquetColumn& column = columns_[place];
      const bool used = table_.ReaderAt(place) != nullptr;
      if (used) RETURN_IF_ERROR(CheckReadable(column));
      const bool may_name_totals = std::ranges::count(table_.leading(), place) > 0 &&
                                   !column.list && column.type == ParquetColumn::Type::kText &&
                                   (used || table_.layout().columns[place].index);
      if (may_name_totals) leading_.push_back(place);
      if (used || may_name_totals || std::ranges::count(table_.kept(), place) > 0)
        read_.push_back(place);
    }
    return absl::OkStatus();
  }

  absl::Status ReadGroup(int group, int64_t group_start, RowRange range) {
    RETURN_IF_ERROR(file_.StartRowGroup(group, read_, kDecodedRows));
    const int64_t longest = std::clamp<int64_t>(kCellsInRun / (std::ssize(read_) + 1), 32, 2048);
    for (int64_t at = 0; at < range.end;) {
      const bool skips = at < range.begin;
      const int64_t most = std::min((skips ? range.begin : range.end) - at, longest);
      ASSIGN_OR_RETURN(const int rows, file_.NextRun(static_cast<int>(most)));
      run_start_ = group_start + std::exchange(at, at + rows);
      if (!skips) RETURN_IF_ERROR(ReadRun(rows));
    }
    return absl::OkStatus();
  }

  // A row that may hold totals is judged once the rows before it have been added.
  absl::Status ReadRun(int rows) {
    int first = 0;
    for (const int row : RowsThatMayBeTotals(rows)) {
      RETURN_IF_ERROR(AddRows(first, row - first));
      std::vector<std::string> texts(columns_.size(), "unread");
      for (const int place : read_) texts[place] = std::string(TrimCell(file_.TextAt(place, row)));
      ASSIGN_OR_RETURN(const bool totals,
                       table_.IsTotals(std::vector<std::string_view>(texts.begin(), texts.end()),
                                       run_start_ + row + 1 == rows_, Where(row)));
      first = totals ? row + 1 : row;
    }
    return AddRows(first, rows - first);
  }

  std::set<int> RowsThatMayBeTotals(int rows) {
    std::set<int> found;
    if (table_.finds_totals() && run_start_ + rows == rows_) found.insert(rows - 1);
    if (!table_.finds_subtotals()) return found;
    const auto names = [](std::string_view text) { return NamesTotals(TrimCell(text)); };
    for (const int place : leading_) {
      const TextCells cells = ReadTexts(place, 0, rows);
      std::optional<bool>& any = texts_[place].name_totals;
      if (!any.has_value()) any = std::ranges::any_of(cells.texts, names);
      for (int row = 0; *any && row < rows; ++row) {
        if (cells.codes[row] >= 0 && names(cells.texts[cells.codes[row]])) found.insert(row);
      }
    }
    return found;
  }

  TextCells ReadTexts(int place, int first, int count) {
    const TextCells cells = file_.ReadTexts(place, first, count);
    if (!cells.same_texts) {
      texts_[place].values.clear();
      texts_[place].name_totals.reset();
    }
    return cells;
  }

  std::string Where(int row) const {
    return absl::StrCat(path_.string(), ", row ", run_start_ + row + 1);
  }

  absl::Status AddRows(int first, int count) {
    if (count == 0) return absl::OkStatus();
    for (const int place : read_) {
      CellReader* reader = table_.ReaderAt(place);
      if (reader == nullptr) continue;
      const ParquetColumn& column = columns_[place];
      const bool numbers =
          column.has_numbers() && reader->TakesNumbers(column.type == ParquetColumn::Type::kDate);
      RETURN_IF_ERROR(numbers ? ConvertNumbers(place, first, count, *reader)
                              : ConvertTexts(place, first, count, *reader));
    }
    for (int row = first; row < first + count && !table_.kept().empty(); ++row) {
      for (const int place : table_.kept())
        RETURN_IF_ERROR(scan_.kept.Add(file_.TextAt(place, row)));
    }
    return table_.AddRows(absl::MakeSpan(runs_), count);
  }

  absl::Status ConvertNumbers(int place, int first, int count, const CellReader& reader) {
    std::vector<double>& cells = runs_[place].cells;
    cells.resize(count);
    file_.ReadNumbers(place, first, absl::MakeSpan(cells));
    if (reader.ReadNumbers(absl::MakeSpan(cells))) return absl::OkStatus();
    const int row =
        first + static_cast<int>(std::ranges::find(cells, CellReader::kBad) - cells.begin());
    return Invalid(Where(row), ": ", reader.Complaint(file_.TextAt(place, row)));
  }

  absl::Status ConvertTexts(int place, int first, int count, CellReader& reader) {
    const TextCells texts = ReadTexts(place, first, count);
    ColumnRun& run = runs_[place];
    run.cells.resize(texts.codes.size());
    run.starts.assign(texts.starts.begin(), texts.starts.end());
    for (int row = 0; row + 1 < std::ssize(run.starts); ++row) {
      if (run.starts[row + 1] - run.starts[row] <= TableBuilder::kLongestList) continue;
      return Invalid(Where(first + row), ": the list in column ", Quoted(columns_[place].name),
                     " is over the limit of ", TableBuilder::kLongestList, " values; shorten it");
    }
    // A dictionary's text is read when it is first used, so categories are in the order of CSV's.
    std::vector<double>& values = texts_[place].values;
    values.resize(texts.texts.size(), KnownTexts::kUnread);
    const bool integers = columns_[place].type == ParquetColumn::Type::kInteger;
    const double null = reader.Read("");
    for (int i = 0; i < std::ssize(texts.codes); ++i) {
      const int32_t code = texts.codes[i];
      double value = code < 0 ? null : values[code];
      if (value == KnownTexts::kUnread) {
        const std::string_view text = texts.texts[code];
        value = values[code] = integers ? reader.ReadInteger(text) : reader.Read(TrimCell(text));
      }
      run.cells[i] = value;
      if (value != CellReader::kBad) continue;
      const auto row =
          run.starts.empty() ? i : std::ranges::upper_bound(run.starts, i) - run.starts.begin() - 1;
      return Invalid(Where(first + static_cast<int>(row)), ": ",
                     reader.Complaint(code < 0 ? "" : TrimCell(texts.texts[code])));
    }
    // A file with no value in a column of lists does not say that they are lists.
    if (run.starts.empty() && table_.layout().columns[place].list) {
      run.starts.resize(count + 1);
      std::iota(run.starts.begin(), run.starts.end(), 0);
    }
    return absl::OkStatus();
  }

  const Path& path_;
  ParquetFile& file_;
  const std::vector<ParquetColumn>& columns_;
  const ScanRequest& request_;
  TableBuilder& table_;
  Scan& scan_;
  // The places that are decoded, and those of them that may have a word for totals.
  std::vector<int> read_;
  std::vector<int> leading_;
  // By place.
  std::vector<ColumnRun> runs_;
  std::vector<KnownTexts> texts_;
  // The file's rows, and those before the run.
  int64_t rows_ = 0;
  int64_t run_start_ = 0;
};

}  // namespace

absl::Status ReadParquet(const ScanRequest& request, Scan& scan) {
  ASSIGN_OR_RETURN(const ParquetShares shares, ParquetShares::Of(request, scan));
  TableBuilder table(request, scan);
  std::optional<ParquetFooter> first;
  const Path* first_path = nullptr;
  for (const Path& path : request.files) {
    // Every worker takes the kinds of the columns from the same file.
    if (first.has_value() && shares.Skips(path)) continue;
    ASSIGN_OR_RETURN(const std::unique_ptr<ParquetFile> file, OpenParquetTable(path, request.base));
    const ParquetFooter& footer = file->footer();
    if (std::reduce(footer.row_groups.begin(), footer.row_groups.end()) == 0) continue;
    ASSIGN_OR_RETURN(TableLayout layout, SniffParquet(path, *file, request, table.known()));
    if (!first.has_value()) {
      first = footer;
      first_path = &path;
    } else if (request.known == nullptr) {
      RETURN_IF_ERROR(WithContext(
          path.string(), CheckSameColumns(footer, layout, *first, *first_path, request.config)));
    }
    ASSIGN_OR_RETURN(const std::vector<RowRange> share, shares.In(path, footer));
    RETURN_IF_ERROR(
        ParquetFileReader(path, *file, request, table, scan).Read(std::move(layout), share));
  }
  return first.has_value() ? table.Finish("") : absl::OkStatus();
}

}  // namespace tandem
