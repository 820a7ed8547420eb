// Takes the slices of one sender's files, and stores each file once it is whole and sound.
#pragma once

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "common/inputs/partial_file.h"
#include "server/coordinator/uploads/upload_store.h"

namespace tandem {

// Not thread-safe.
class UploadReceiver {
 public:
  // Files wait in `staging` until they are whole. `claim` is kept for as long as the receiver is.
  UploadReceiver(const UploadStore* store, UploadId id, UploadManifest manifest, Path staging,
                 std::shared_ptr<void> claim)
      : claim_(std::move(claim)),
        store_(store),
        id_(std::move(id)),
        manifest_(std::move(manifest)),
        staging_(std::move(staging)) {}

  // Where the file with that index waits.
  static Path StagedFile(const Path& staging, int file);

  absl::Status Take(const FileSlice& slice);

 private:
  const std::shared_ptr<void> claim_;
  const UploadStore* const store_;
  const UploadId id_;
  const UploadManifest manifest_;
  const Path staging_;

  // Null between files.
  std::unique_ptr<PartialFile> partial_;
  int file_ = 0;
};

}  // namespace tandem
