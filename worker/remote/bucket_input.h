// One of a job's inputs in an S3 bucket.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/roots.h"
#include "worker/remote/cache_entry.h"
#include "worker/remote/file_selection.h"

namespace tandem {

struct BucketInput {
  // Finds the objects, all of which must lie under `roots`, and downloads nothing.
  static absl::StatusOr<BucketInput> Find(const JobInput& input, RankRange ranks,
                                          const Roots& roots,
                                          const std::function<bool()>& cancelled = nullptr);

  // s3://BUCKET/FOLDER/, within which the selection's names lie.
  std::string base_url() const { return bucket_url + selection.base; }
  // The cache's copy is used for as long as no object has changed.
  absl::StatusOr<std::unique_ptr<CacheEntry>> Fetch(const CacheOptions& cache) const;

  std::string bucket_url;
  std::unique_ptr<Store> bucket;
  FileSelection selection;
};

}  // namespace tandem
