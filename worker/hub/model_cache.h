// One model's part of the download cache, in the layout of the Python library huggingface_hub:
//
//   models--OWNER--NAME/blobs/ETAG              a file's contents
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a relative link to a blob
//   models--OWNER--NAME/refs/REVISION           the commit that a branch or tag last named
//   models--OWNER--NAME/.no_exist/COMMIT/FILE   empty; records that the commit lacks FILE
//   .locks/models--OWNER--NAME/ETAG.lock        flock()ed by the process that writes the blob
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "worker/hub/cancellation.h"

namespace tandem::hf {

// Safe for several threads and processes. Callers check all names first, with safe_names.h.
class ModelCache {
 public:
  // `model` is OWNER/NAME.
  ModelCache(const Path& cache, const std::string& model);

  // The commit that `revision` last named, if the cache has a snapshot of that commit.
  std::optional<std::string> CachedCommit(const std::string& revision) const;
  std::optional<Path> CachedFile(const std::string& commit, const std::string& file) const;
  bool IsKnownMissing(const std::string& commit, const std::string& file) const;

  // These two ignore failures, so that a read-only cache works.
  void RecordRevision(const std::string& revision, const std::string& commit) const;
  void RecordMissing(const std::string& commit, const std::string& file) const;

  // Links `file` into the snapshot and returns the link. If the cache lacks the blob, first calls
  // `write_blob` with the blob's path, while holding the blob's lock.
  absl::StatusOr<Path> Add(const std::string& commit, const std::string& file,
                           const std::string& etag, const CancelCheck& cancelled,
                           absl::FunctionRef<absl::Status(const Path&)> write_blob) const;

 private:
  Path folder_;
  Path locks_;
};

// The error for a write to the cache that failed with the errno `error`.
absl::Status CacheWriteError(const Path& path, int error);

// Whether `folder` is a snapshot in any such cache, and `file` leads to a blob of that cache.
bool IsSnapshotBlob(const Path& folder, const Path& file);

}  // namespace tandem::hf
