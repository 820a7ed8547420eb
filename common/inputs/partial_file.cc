#include "common/inputs/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "common/base/sha256.h"
#include "common/base/status.h"

namespace tandem {

int64_t PartialFile::ResumeOffset(const Path& path, const UploadManifest::File& file) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  return error || size > file.size() ? 0 : size;
}

absl::StatusOr<std::unique_ptr<PartialFile>> PartialFile::Open(const Path& path,
                                                               const UploadManifest::File& file,
                                                               int64_t offset) {
  if (offset != 0 && offset != ResumeOffset(path, file))
    return absl::AbortedError(absl::StrCat(file.name(), " cannot go on from byte ", offset));
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | (offset == 0 ? O_TRUNC : 0),
           kPrivateFile);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  return std::unique_ptr<PartialFile>(new PartialFile(path, file, descriptor, offset));
}

PartialFile::PartialFile(Path path, UploadManifest::File file, int descriptor, int64_t size)
    : path_(std::move(path)), file_(std::move(file)), descriptor_(descriptor), size_(size) {}

PartialFile::~PartialFile() { close(descriptor_); }

absl::Status PartialFile::Write(int64_t offset, std::string_view data) {
  if (offset != size_)
    return Invalid("a slice of ", file_.name(), " starts at byte ", offset, " and not ", size_);
  if (std::ssize(data) > file_.size() - size_)
    return Invalid(file_.name(), " is longer than the ", file_.size(), " bytes that were stated");
  while (!data.empty()) {
    const ssize_t written = pwrite(descriptor_, data.data(), data.size(), size_);
    if (written < 0) return absl::ErrnoToStatus(errno, "cannot write " + path_.string());
    data.remove_prefix(written);
    size_ += written;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> PartialFile::Verify(const std::function<bool()>& cancelled) const {
  ASSIGN_OR_RETURN(std::string hash, FileSha256(path_, cancelled));
  if (whole() && (file_.sha256().empty() || hash == file_.sha256())) return hash;
  unlink(path_.c_str());
  return absl::DataLossError(file_.name() +
                             (whole() ? " does not match its SHA-256" : " is cut short"));
}

}  // namespace tandem
