// This machine's copy of the files of one remote input. Any number of processes share the cache.
//
//   KEY/files/      the files, under their own names
//   KEY/partial/    those that are on their way
//   KEY/manifest    their names, sizes and hashes
//   KEY/bytes       their size; the file's time is that of the entry's last use
//   KEY/fill.lock   held by the one process that writes
//   KEY.lock        shared by all users, and taken alone to remove the entry
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/inputs/partial_file.h"
#include "worker/hub/cache_lock.h"

namespace tandem {

struct CacheOptions {
  Path folder;
  // The most bytes of entries that nobody uses. Those that were used longest ago go first.
  int64_t most_unused = 0;
  // May be null.
  std::function<bool()> cancelled;
};

// An entry stays in the cache for as long as its object lives.
class CacheEntry {
 public:
  // Brings the files with these indices in the manifest, each through Begin and Finish.
  using Download = absl::FunctionRef<absl::Status(CacheEntry&, const std::vector<int>&)>;

  // Checks every file against its hash, and downloads those that are missing or damaged. `key` is a
  // SHA-256 that changes with the files' contents. A file with no hash in `manifest` keeps the one
  // that it had when it was downloaded.
  static absl::StatusOr<std::unique_ptr<CacheEntry>> Open(const CacheOptions& options,
                                                          const std::string& key,
                                                          UploadManifest manifest,
                                                          Download download);
  CacheEntry(const CacheEntry&) = delete;
  CacheEntry& operator=(const CacheEntry&) = delete;
  ~CacheEntry();

  Path files() const { return folder_ / "files"; }

  // These three are for a Download. Several threads may call them, for different files.
  int64_t ResumeOffset(int file) const;
  absl::StatusOr<std::unique_ptr<PartialFile>> Begin(int file, int64_t offset) const;
  // A file that is not what the manifest says is DataLoss.
  absl::Status Finish(int file, const PartialFile& partial);

 private:
  CacheEntry(CacheOptions options, const std::string& key, UploadManifest manifest);

  absl::Status Fill(Download download);
  Path PartialPath(int file) const;
  void TakeRecordedHashes();
  absl::StatusOr<std::vector<int>> FindUnsound(const std::vector<int>& candidates) const;
  void RemoveStrays() const;

  const CacheOptions options_;
  const Path folder_;
  UploadManifest manifest_;
  std::unique_ptr<CacheLock> use_;
};

}  // namespace tandem
