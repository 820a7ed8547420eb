// CSV and TSV: reads the rows of one or more files into one table.

#include <algorithm>

#include "worker/data/formats/csv_layout.h"
#include "worker/data/formats/csv_records.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/table_builder.h"

namespace tandem {
namespace {

class CsvFileReader {
 public:
  CsvFileReader(const Path& file, const ScanRequest& request, TableBuilder& table, Scan& scan)
      : file_(file), request_(request), table_(table), notes_(scan.notes) {}

  absl::Status Read() {
    ASSIGN_OR_RETURN(
        layout_, SniffCsv(file_, request_.config, request_.rules.table_rules(), table_.known()));
    RETURN_IF_ERROR(table_.StartFile(file_, layout_.table, [&](int place, DateEvidence& evidence) {
      return SearchDates(place, evidence);
    }));
    // Hashed columns keep no values by which to tell names from data.
    if (request_.known != nullptr && request_.hashed && !layout_.table.header &&
        !request_.config.has_header() &&
        std::ranges::count(layout_.table.columns, true, &FileColumn::numeric) == 0) {
      notes_.push_back("the first row of " + file_.filename().string() +
                       " is taken for data (see data.header)");
    }
    ASSIGN_OR_RETURN(CsvRecords records, OpenAtData(notes_));
    RETURN_IF_ERROR(ReadRows(records));
    if (records.empty_records() > 0) {
      notes_.push_back(absl::StrCat(records.empty_records(), " rows of ", file_.filename().string(),
                                    " have only empty cells, and are passed over"));
    }
    return table_.EndFile();
  }

 private:
  absl::StatusOr<CsvRecords> OpenAtData(std::vector<std::string>& notes) const {
    ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file_, request_.config.encoding()));
    CsvRecords records(std::move(lines), layout_.delimiter);
    for (int i = 0; i < layout_.titles && records.Next(); ++i) {
      notes.push_back(absl::StrCat("line ", records.line(), " of ", file_.filename().string(),
                                   " is taken for a title: ", Quoted(records.cells()[0])));
    }
    if (layout_.table.header) records.Next();
    return records;
  }

  absl::Status SearchDates(int place, DateEvidence& evidence) const {
    std::vector<std::string> repeated_notes;
    ASSIGN_OR_RETURN(CsvRecords records, OpenAtData(repeated_notes));
    while (evidence.order == Column::UNKNOWN_ORDER && records.Next()) {
      if (place < std::ssize(records.cells())) evidence.Add(records.cells()[place]);
    }
    return records.status();
  }

  absl::Status ReadRows(CsvRecords& records) {
    for (bool more = records.Next(); more;) {
      if (records.SurelyHasMore()) {
        RETURN_IF_ERROR(AddRow(records.cells(), records.line(), /*last=*/false));
        more = records.Next();
        continue;
      }
      const TextRecord copy(records.cells().begin(), records.cells().end());
      const int64_t line = records.line();
      more = records.Next();
      RETURN_IF_ERROR(AddRow(std::vector<std::string_view>(copy.begin(), copy.end()), line,
                             !more && records.status().ok()));
    }
    return records.status();
  }

  std::string Where(int64_t line) const { return absl::StrCat(file_.string(), ":", line); }

  absl::Status AddRow(absl::Span<const std::string_view> cells, int64_t line, bool last) {
    const size_t width = layout_.table.width();
    if (cells.size() < width ||
        !std::ranges::all_of(cells.subspan(width), &std::string_view::empty))
      return Invalid(Where(line), ": this row has ", cells.size(), " cells and the table has ",
                     width);
    if (last ? table_.finds_totals()
             : table_.finds_subtotals() && std::ranges::any_of(table_.leading(), [&](int place) {
                 return NamesTotals(cells[place]);
               })) {
      ASSIGN_OR_RETURN(const bool totals, table_.IsTotals(cells, last, Where(line)));
      if (totals) return absl::OkStatus();
    }
    absl::Status added = table_.AddRow(cells);
    return !added.ok() && absl::IsInvalidArgument(added) ? WithContext(Where(line), added) : added;
  }

  const Path& file_;
  const ScanRequest& request_;
  TableBuilder& table_;
  std::vector<std::string>& notes_;
  CsvLayout layout_;
};

}  // namespace

absl::Status ReadCsv(const ScanRequest& request, Scan& scan) {
  TableBuilder table(request, scan);
  for (const Path& file : request.files)
    RETURN_IF_ERROR(CsvFileReader(file, request, table, scan).Read());
  return table.Finish(absl::StrCat("the first row is taken for ",
                                   scan.schema.named() ? "names" : "data", " (see data.header); "));
}

}  // namespace tandem
