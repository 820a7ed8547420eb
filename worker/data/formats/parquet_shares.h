// Which rows of a request's Parquet files are to be read: all of them, or one worker's share.
#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/parquet/parquet_file.h"
#include "worker/data/parquet/row_group_shares.h"
#include "worker/data/scan.h"

namespace tandem {

class ParquetShares {
 public:
  // If the request has `parts`, this reads every footer, and sets the schema's `dealt_digest`.
  static absl::StatusOr<ParquetShares> Of(const ScanRequest& request, Scan& scan);

  bool Skips(const Path& file) const;
  // By row group.
  absl::StatusOr<std::vector<RowRange>> In(const Path& file, const ParquetFooter& footer) const;

 private:
  struct Share {
    uint64_t footer_hash = 0;
    std::vector<RowRange> ranges;
  };

  // Empty if all is to be read.
  std::map<Path, Share> shares_;
};

}  // namespace tandem
