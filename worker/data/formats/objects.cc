#include "worker/data/formats/objects.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "worker/data/formats/line_reader.h"
#include "worker/data/formats/parquet_shares.h"
#include "worker/data/formats/table_columns.h"

namespace tandem {
namespace {

using TakeObject = absl::FunctionRef<absl::Status(std::string_view)>;

constexpr int kObjectsAtOnce = 256;

bool IsChatColumn(const std::string& name) {
  return name == "messages" || name == "prompt" || name == "completion" || name == "tools";
}

absl::Status ForEachLine(const Path& file, const DataConfig& config, TakeObject take) {
  ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file, config.encoding()));
  for (std::string_view line; lines.Next(line);) {
    line = absl::StripAsciiWhitespace(line);
    const absl::Status taken = line.empty() ? absl::OkStatus() : take(line);
    if (absl::IsInvalidArgument(taken)) return lines.ErrorAt(lines.number(), taken.message());
    RETURN_IF_ERROR(taken);
  }
  return lines.status();
}

absl::StatusOr<std::vector<int>> DocumentColumns(const Path& path, const ParquetFooter& footer,
                                                 const DataConfig& config) {
  std::vector<int> columns;
  std::vector<std::string> names;
  bool enough = false;
  for (const ParquetColumn& column : footer.columns) {
    const bool text = column.name == config.text_column();
    const bool chat = config.has_text_column() ? column.name == "tools" : IsChatColumn(column.name);
    if (text || chat) columns.push_back(static_cast<int>(names.size()));
    enough |= text || (chat && (column.name == "messages" || column.name == "completion"));
    names.push_back(column.name);
  }
  if (enough) return columns;
  return Invalid(path.string(), ": column ", Quoted(config.text_column()),
                 " is missing; name the one that holds the documents with --set "
                 "data.text_column=NAME. The columns are ",
                 Listed(names));
}

// Passes `take` the place of each row in the run and in the file.
absl::Status ForEachRow(ParquetFile& file, absl::Span<const int> columns,
                        absl::Span<const RowRange> share,
                        absl::FunctionRef<absl::Status(int, int64_t)> take) {
  const std::vector<int64_t>& groups = file.footer().row_groups;
  for (int64_t group = 0, start = 0; group < std::ssize(groups); start += groups[group++]) {
    const auto [begin, end] = share[group];
    if (begin == end) continue;
    RETURN_IF_ERROR(file.StartRowGroup(static_cast<int>(group), columns, kObjectsAtOnce));
    for (int64_t at = 0; at < end;) {
      ASSIGN_OR_RETURN(const int rows, file.NextRun(kObjectsAtOnce));
      for (int row = 0; row < rows; ++row, ++at) {
        if (at >= begin && at < end) RETURN_IF_ERROR(take(row, start + at));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ForEachParquetObject(const ScanRequest& request, Scan& scan, TakeObject take) {
  ASSIGN_OR_RETURN(const ParquetShares shares, ParquetShares::Of(request, scan));
  int64_t nulls = 0;
  for (const Path& path : request.files) {
    if (shares.Skips(path)) continue;
    ASSIGN_OR_RETURN(const std::unique_ptr<ParquetFile> file, ParquetFile::Open(path));
    ASSIGN_OR_RETURN(const auto columns, DocumentColumns(path, file->footer(), request.config));
    ASSIGN_OR_RETURN(const auto share, shares.In(path, file->footer()));
    // Decoding is far quicker than tokenizing, so a file that expands too far is found out first.
    RETURN_IF_ERROR(
        ForEachRow(*file, columns, share, [](int, int64_t) { return absl::OkStatus(); }));
    RETURN_IF_ERROR(ForEachRow(*file, columns, share, [&](int row, int64_t in_file) {
      const std::string object = file->JsonAt(row);
      nulls += object == "{}" ? 1 : 0;
      absl::Status taken = object == "{}" ? absl::OkStatus() : take(object);
      if (!absl::IsInvalidArgument(taken)) return taken;
      return WithContext(absl::StrCat(path.string(), ", row ", in_file + 1), taken);
    }));
  }
  if (nulls > 0) scan.notes.push_back(absl::StrCat(nulls, " rows are null, and are passed over"));
  return absl::OkStatus();
}

}  // namespace

absl::Status ForEachObject(const ScanRequest& request, Scan& scan, TakeObject take) {
  if (scan.format == DataConfig::PARQUET) return ForEachParquetObject(request, scan, take);
  for (const Path& file : request.files) RETURN_IF_ERROR(ForEachLine(file, request.config, take));
  return absl::OkStatus();
}

bool ParquetHoldsDocuments(const Path& file, const DataConfig& config) {
  if (config.has_text_column() || config.has_label()) return config.has_text_column();
  const absl::StatusOr<std::unique_ptr<ParquetFile>> opened = ParquetFile::Open(file);
  return opened.ok() && DocumentColumns(file, (*opened)->footer(), config).ok() &&
         std::ranges::none_of((*opened)->footer().columns, [](const ParquetColumn& column) {
           return absl::EqualsIgnoreCase(column.name, "label") ||
                  absl::EqualsIgnoreCase(column.name, "target");
         });
}

}  // namespace tandem
