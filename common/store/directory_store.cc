#include "common/store/directory_store.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

namespace tandem {
namespace {

class DirectoryStore final : public Store {
 public:
  explicit DirectoryStore(Path root) : root_(std::move(root)) {}

  std::string Describe(const std::string& key) const override { return root_ / key; }

  absl::Status Put(const std::string& key, std::string_view bytes) override {
    RETURN_IF_ERROR(MakeDirectories((root_ / key).parent_path()));
    return WriteFile(root_ / key, bytes, kPrivateFile);
  }

  absl::Status PutFile(const std::string& key, const Path& file) override {
    if (file == root_ / key) return absl::OkStatus();
    RETURN_IF_ERROR(MakeDirectories((root_ / key).parent_path()));
    ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> copy,
                     AtomicFile::Create(root_ / key, kPrivateFile));
    int64_t offset = 0;
    RETURN_IF_ERROR(ReadPieces(file, [&](std::string_view piece) {
      return copy->WriteAt(std::exchange(offset, offset + std::ssize(piece)), piece);
    }));
    return copy->Commit();
  }

  absl::Status Create(const std::string& key, std::string_view bytes) override {
    RETURN_IF_ERROR(MakeDirectories((root_ / key).parent_path()));
    ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file,
                     AtomicFile::Create(root_ / key, kPrivateFile));
    RETURN_IF_ERROR(file->WriteAt(0, bytes));
    return file->Commit(/*replace=*/false);
  }

  absl::Status Read(const std::string& key, Take take) override {
    return ReadPieces(root_ / key, take);
  }

  absl::StatusOr<BlobInfo> Stat(const std::string& key) override {
    struct stat file{};
    if (stat((root_ / key).c_str(), &file) != 0) {
      const int error = errno == ENOTDIR ? ENOENT : errno;
      if (error == ENOENT && lstat((root_ / key).c_str(), &file) == 0)
        return absl::FailedPreconditionError(Describe(key) + " is a link to nothing");
      return absl::ErrnoToStatus(error, "cannot read " + Describe(key));
    }
    if (S_ISDIR(file.st_mode)) return absl::NotFoundError(Describe(key) + " is a folder");
    // A blob is replaced by a new file, so its inode changes even within one tick of the clock.
    return BlobInfo{file.st_size, absl::StrCat(file.st_ino, "-", file.st_size, "-",
                                               file.st_mtim.tv_sec, ".", file.st_mtim.tv_nsec)};
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(root_ / folder, error), end; entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory &&
        error != std::errc::not_a_directory) {
      return absl::ErrnoToStatus(error.value(), "cannot read " + Describe(folder));
    }
    std::ranges::sort(names);
    return names;
  }

  absl::Status Remove(const std::string& key) override {
    std::error_code error;
    std::filesystem::remove(root_ / key, error);
    return error ? absl::ErrnoToStatus(error.value(), "cannot remove " + Describe(key))
                 : absl::OkStatus();
  }

 private:
  const Path root_;
};

}  // namespace

std::unique_ptr<Store> NewDirectoryStore(Path root) {
  return std::make_unique<DirectoryStore>(std::move(root));
}

}  // namespace tandem
