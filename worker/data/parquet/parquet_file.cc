#include "worker/data/parquet/parquet_file.h"

#include "common/base/plugin.h"
#include "common/base/status.h"

namespace tandem {

absl::StatusOr<std::unique_ptr<ParquetFile>> ParquetFile::Open(const Path& path) {
  ASSIGN_OR_RETURN(const void* plugin,
                   LoadPlugin("libtandem_parquet.so", "tandem_parquet_plugin", "Parquet files"));
  return static_cast<const ParquetPlugin*>(plugin)->open(path);
}

}  // namespace tandem
