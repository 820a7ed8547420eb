// Reading files, and writing them so that a crash leaves either the old contents or the new.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tandem {

using Path = std::filesystem::path;

// The mode of a file that only its owner may read.
inline constexpr int kPrivateFile = 0600;

// Passes the file to `take` in pieces of at most 1 MiB, until it ends or `take` fails.
absl::Status ReadPieces(const Path& path, absl::FunctionRef<absl::Status(std::string_view)> take);

// Refuses a file longer than `limit` bytes without reading the rest.
absl::StatusOr<std::string> ReadFile(const Path& path, size_t limit = 64 << 20);

absl::Status WriteFile(const Path& path, std::string_view contents, int mode = 0666);
absl::Status MakeDirectories(const Path& path);
// Also closes the last folder, new or not, to all other users.
absl::Status MakePrivateDirectory(const Path& path);
bool Exists(const Path& path);

// A file that appears under its name, whole and durable, at Commit(), and otherwise not at all.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const Path& path, int mode = 0666);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  absl::Status WriteAt(int64_t offset, std::string_view data);
  // Without `replace`, a file that is there already is an AlreadyExists error.
  absl::Status Commit(bool replace = true);

 private:
  AtomicFile(Path path, Path temporary, int descriptor);

  Path path_;
  Path temporary_;
  int descriptor_;
};

// An exclusive lock on a file, which ends with the object or the process.
class FileLock {
 public:
  // Without `wait`, a lock that another holds is a FailedPrecondition error.
  static absl::StatusOr<std::unique_ptr<FileLock>> Acquire(const Path& path, bool wait);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  explicit FileLock(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

// A new folder that is removed, with its contents, with the object.
class TemporaryDirectory {
 public:
  // In the system's temporary folder if `parent` is empty.
  static absl::StatusOr<std::unique_ptr<TemporaryDirectory>> Create(const Path& parent = {});
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const Path& path() const { return path_; }

 private:
  explicit TemporaryDirectory(Path path) : path_(std::move(path)) {}

  Path path_;
};

}  // namespace tandem
