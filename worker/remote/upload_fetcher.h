// Brings a job's uploads from its coordinator into the cache.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/inputs/job_inputs.h"
#include "common/net/access.h"
#include "worker/remote/cache_entry.h"

namespace tandem {

struct UploadSource {
  // Separated by commas.
  std::string coordinator;
  Access access;
  std::string job_id;
  // An export may fetch only the model's files, and gives up on a coordinator that stays away. A
  // worker waits for it until the job ends.
  bool for_export = false;
};

// With a `rank`, of an upload whose name has "{rank}" it takes only that part. A broken transfer
// goes on where it stopped. The coordinator is asked even if the cache has all the files, since it
// alone knows whether the job may read them.
absl::StatusOr<std::unique_ptr<CacheEntry>> FetchUpload(const UploadSource& source,
                                                        const UploadUrl& url,
                                                        std::optional<int> rank,
                                                        const CacheOptions& cache);

}  // namespace tandem
