// One commit of a model on the hub. Files come from the cache if possible, and otherwise from the
// hub through the cache.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "worker/hub/blob_download.h"
#include "worker/hub/cancellation.h"
#include "worker/hub/client.h"
#include "worker/hub/model_cache.h"
#include "worker/hub/settings.h"

namespace tandem::hf {

// Thread-safe if the callbacks are. File names must pass IsSafeFileName().
class RemoteModel {
 public:
  // `name` must pass IsHubName(). If the hub cannot say which commit the revision names, uses the
  // commit that the cache last recorded.
  static absl::StatusOr<RemoteModel> Open(const std::string& name, const Settings& settings,
                                          CancelCheck cancelled, ProgressReport progress);

  const std::string& commit() const { return commit_; }

  // Downloads nothing.
  absl::StatusOr<bool> Has(const std::string& file) const;
  // If the model was opened from the cache and the hub gives no answer, a file that the cache lacks
  // counts as missing, since other programs do not record every missing file.
  absl::StatusOr<std::optional<Path>> Find(const std::string& file) const;
  absl::StatusOr<Path> Get(const std::string& file) const;

 private:
  RemoteModel(const std::string& model, const Settings& settings, CancelCheck cancelled,
              ProgressReport progress);

  absl::Status ResolveRevision();
  std::optional<Path> FromCache(const std::string& file) const;
  absl::StatusOr<FileInfo> Stat(const std::string& file, bool required) const;
  absl::StatusOr<Path> Download(const std::string& file, const FileInfo& info) const;

  Client client_;
  ModelCache cache_;
  CancelCheck cancelled_;
  ProgressReport progress_;
  std::string revision_;
  std::string commit_;
  bool opened_from_cache_ = false;
};

}  // namespace tandem::hf
