// Turns a job's upload:// and s3:// paths into paths in this machine's cache, so that the readers
// need know nothing of either.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/roots.h"
#include "proto/daemon.pb.h"
#include "worker/remote/file_selection.h"
#include "worker/remote/upload_fetcher.h"

namespace tandem {

// The copies stay in the cache for as long as this object lives. Not thread-safe.
class RemoteInputs {
 public:
  struct Options {
    // Without it, an upload is an error.
    std::optional<UploadSource> uploads;
    // What s3:// paths must lie under.
    Roots roots;
    // A worker's. Without it, all the parts of partitioned data are fetched.
    std::optional<int> rank;
    double cache_gb = WorkerConfig::default_instance().data_cache_gb();
    // May be null.
    std::function<bool()> cancelled;
  };

  RemoteInputs() = default;
  explicit RemoteInputs(Options options) : options_(std::move(options)) {}

  // Each gives its argument with local paths. One that is not remote stays as it is.
  absl::StatusOr<Job> Fetch(const Job& job);
  absl::StatusOr<std::string> Fetch(const JobInput& input, RankRange ranks = {});
  absl::StatusOr<std::string> FetchModel(const std::string& name, bool with_weights);

  // Where the copies are.
  std::vector<std::string> folders() const;

  // Puts the names that the user knows in place of the copies' paths.
  std::string WithOwnNames(const std::string& text) const;
  absl::Status WithOwnNames(const absl::Status& status) const;
  template <typename T>
  absl::StatusOr<T> WithOwnNames(absl::StatusOr<T> result) const {
    if (result.ok()) return result;
    return WithOwnNames(result.status());
  }

 private:
  struct Copy {
    std::unique_ptr<CacheEntry> entry;
    // What stands for the entry's folder in a message.
    std::string origin;
  };

  Options options_;
  std::vector<Copy> copies_;
};

}  // namespace tandem
