#include "worker/data/formats/parquet_shares.h"

#include <algorithm>
#include <numeric>

#include "common/base/status.h"
#include "xxhash.h"

namespace tandem {

absl::StatusOr<ParquetShares> ParquetShares::Of(const ScanRequest& request, Scan& scan) {
  ParquetShares dealt;
  if (request.parts == 0) return dealt;
  std::vector<int64_t> groups;
  uint64_t digest = 0;
  for (const Path& path : request.files) {
    ASSIGN_OR_RETURN(const std::unique_ptr<ParquetFile> file, ParquetFile::Open(path));
    const ParquetFooter& footer = file->footer();
    groups.insert(groups.end(), footer.row_groups.begin(), footer.row_groups.end());
    digest = XXH3_64bits_withSeed(&footer.hash, sizeof(footer.hash), digest);
    dealt.shares_[path] = {footer.hash, std::vector<RowRange>(footer.row_groups.size())};
  }
  const int64_t rows = std::reduce(groups.begin(), groups.end());
  if (rows < request.parts) {
    return Invalid(request.files[0].string(),
                   request.files.size() > 1 ? " and the rest have " : " has ", rows,
                   " rows, which are too few to deal among ", request.parts, " workers");
  }
  const std::vector<RowRange> all = DealRowGroups(groups, request.part, request.parts);
  auto next = all.begin();
  int64_t own = 0;
  for (const Path& path : request.files) {
    for (RowRange& range : dealt.shares_[path].ranges) {
      range = *next++;
      own += range.end - range.begin;
    }
  }
  scan.schema.set_dealt_digest(digest);
  scan.notes.push_back(absl::StrCat("the ", groups.size(), " row group(s) are dealt among ",
                                    request.parts, " workers, and worker ", request.part, " has ",
                                    own, " of the ", rows, " rows (see data.deal_row_groups)"));
  return dealt;
}

bool ParquetShares::Skips(const Path& file) const {
  return !shares_.empty() && std::ranges::all_of(shares_.at(file).ranges, [](RowRange range) {
    return range.begin == range.end;
  });
}

absl::StatusOr<std::vector<RowRange>> ParquetShares::In(const Path& file,
                                                        const ParquetFooter& footer) const {
  if (!shares_.empty()) {
    if (shares_.at(file).footer_hash == footer.hash) return shares_.at(file).ranges;
    return Invalid(file.string(), " has changed while it was being read");
  }
  std::vector<RowRange> whole;
  for (const int64_t rows : footer.row_groups) whole.push_back({0, rows});
  return whole;
}

}  // namespace tandem
