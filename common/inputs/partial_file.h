// A file that arrives in slices. What has arrived stays on the disk, so that a broken transfer goes
// on from there, also in another process.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/uploads.pb.h"

namespace tandem {

// The caller sees to it that each path has one writer at a time.
class PartialFile {
 public:
  // The offset from which a transfer of `file` to `path` can go on.
  static int64_t ResumeOffset(const Path& path, const UploadManifest::File& file);
  // `offset` is 0, or else the ResumeOffset; any other is Aborted.
  static absl::StatusOr<std::unique_ptr<PartialFile>> Open(const Path& path,
                                                           const UploadManifest::File& file,
                                                           int64_t offset);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const Path& path() const { return path_; }
  bool whole() const { return size_ == file_.size(); }

  // Refuses a slice that leaves a gap, or goes past the stated size.
  absl::Status Write(int64_t offset, std::string_view data);
  // Returns the file's SHA-256. If it is short, or another hash was stated, it is removed, and that
  // is DataLoss.
  absl::StatusOr<std::string> Verify(const std::function<bool()>& cancelled = nullptr) const;

 private:
  PartialFile(Path path, UploadManifest::File file, int descriptor, int64_t size);

  const Path path_;
  const UploadManifest::File file_;
  const int descriptor_;
  int64_t size_;
};

}  // namespace tandem
