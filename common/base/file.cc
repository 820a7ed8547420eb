#include "common/base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/random.h"
#include "common/base/status.h"

namespace tandem {
namespace {

absl::Status SystemError(std::string_view verb, const Path& path, int error = errno) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " ", path.string()));
}

}  // namespace

absl::Status ReadPieces(const Path& path, absl::FunctionRef<absl::Status(std::string_view)> take) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError("read", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  std::string buffer(1 << 20, '\0');
  while (true) {
    const ssize_t size = read(descriptor, buffer.data(), buffer.size());
    if (size < 0) return SystemError("read", path);
    if (size == 0) return absl::OkStatus();
    RETURN_IF_ERROR(take(std::string_view(buffer.data(), size)));
  }
}

absl::StatusOr<std::string> ReadFile(const Path& path, size_t limit) {
  std::string contents;
  RETURN_IF_ERROR(ReadPieces(path, [&](std::string_view piece) {
    contents += piece;
    if (contents.size() <= limit) return absl::OkStatus();
    return Invalid(path.string(), " is longer than the limit of ", limit, " bytes");
  }));
  return contents;
}

absl::Status WriteFile(const Path& path, std::string_view contents, int mode) {
  ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(path, mode));
  RETURN_IF_ERROR(file->WriteAt(0, contents));
  return file->Commit();
}

absl::Status MakeDirectories(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? SystemError("make the folder", path, error.value()) : absl::OkStatus();
}

absl::Status MakePrivateDirectory(const Path& path) {
  RETURN_IF_ERROR(MakeDirectories(path));
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::perms open = fs::perms::group_all | fs::perms::others_all;
  if ((fs::status(path, error).permissions() & open) != fs::perms::none)
    fs::permissions(path, open, fs::perm_options::remove, error);
  return error ? SystemError("keep other users out of", path, error.value()) : absl::OkStatus();
}

bool Exists(const Path& path) { return access(path.c_str(), F_OK) == 0; }

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const Path& path, int mode) {
  Path temporary = absl::StrCat(path.string(), ".", absl::Hex(RandomId()), ".part");
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) return SystemError("write", path);
  return std::unique_ptr<AtomicFile>(new AtomicFile(path, std::move(temporary), descriptor));
}

AtomicFile::AtomicFile(Path path, Path temporary, int descriptor)
    : path_(std::move(path)), temporary_(std::move(temporary)), descriptor_(descriptor) {}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  unlink(temporary_.c_str());
}

absl::Status AtomicFile::WriteAt(int64_t offset, std::string_view data) {
  while (!data.empty()) {
    const ssize_t size = pwrite(descriptor_, data.data(), data.size(), offset);
    if (size < 0) return SystemError("write", path_);
    data.remove_prefix(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit(bool replace) {
  if (fsync(descriptor_) != 0 ||
      (replace ? rename : link)(temporary_.c_str(), path_.c_str()) != 0) {
    return SystemError("write", path_);
  }
  // The new name is durable only once its folder is.
  const int folder = open((path_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FileLock>> FileLock::Acquire(const Path& path, bool wait) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return SystemError("write", path);
  std::unique_ptr<FileLock> lock(new FileLock(descriptor));
  if (flock(descriptor, wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return SystemError("lock", path);
  return absl::FailedPreconditionError(
      absl::StrCat(path.parent_path().string(), " is in use by another process"));
}

FileLock::~FileLock() { close(descriptor_); }

absl::StatusOr<std::unique_ptr<TemporaryDirectory>> TemporaryDirectory::Create(const Path& parent) {
  std::error_code ignored;
  std::string path =
      (parent.empty() ? std::filesystem::temp_directory_path(ignored) : parent) / "tandem-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return SystemError("make the folder", path);
  return std::unique_ptr<TemporaryDirectory>(new TemporaryDirectory(path));
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace tandem
