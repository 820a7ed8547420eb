// The files on this machine that make up one upload.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/remote/file_selection.h"

namespace tandem {

// Symbolic links are followed, as the readers follow them, so an upload holds only plain files.
class LocalUpload {
 public:
  // Reads no more than the start of each file. It refuses pipes, devices and private keys.
  static absl::StatusOr<LocalUpload> Find(const JobInput& input, RankRange ranks);

  // The file, glob or folder within the upload.
  const std::string& name() const { return selection_.name; }
  // Its hashes are empty until Hash has been called.
  const UploadManifest& manifest() const { return manifest_; }

  // `on_read` is told the size of each piece.
  absl::Status Hash(absl::FunctionRef<void(int64_t)> on_read);
  // Passes the file from `offset` on to `take`, in pieces of at most 1 MiB, and at least one. It is
  // an error if the file has changed since Find.
  absl::Status Read(int file, int64_t offset, Store::Take take) const;

 private:
  explicit LocalUpload(FileSelection selection)
      : selection_(std::move(selection)), manifest_(selection_.ToManifest()) {}

  FileSelection selection_;
  UploadManifest manifest_;
};

}  // namespace tandem
