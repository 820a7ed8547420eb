#include "tools/ctl/local_upload.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/match.h"
#include "common/base/sha256.h"
#include "common/inputs/manifest.h"
#include "common/store/directory_store.h"

namespace tandem {
namespace {

// A store whose keys are this machine's absolute paths.
std::unique_ptr<Store> Disk() { return NewDirectoryStore(""); }

// An upload's names have no "." and "..", so a folder that is named so gets its real name.
std::string WithoutDots(const std::string& path) {
  const auto is_dots = [](const Path& name) { return name == "." || name == ".."; };
  const size_t end = path.find_last_not_of('/') + 1;
  const std::string folder(FolderAboveWildcards(path.substr(0, end)));
  std::error_code ignored;
  if (is_dots(path.substr(folder.size(), end - folder.size())))
    return std::filesystem::weakly_canonical(path, ignored);
  if (!is_dots(Path(folder).parent_path().filename())) return path;
  return std::filesystem::weakly_canonical(folder, ignored) / path.substr(folder.size());
}

absl::Status CheckMayBeSent(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored))
    return Invalid(path.string(), " is a pipe or a device; save it to a file");
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  std::string head(64, '\0');
  file.read(head.data(), std::ssize(head));
  const Path real = std::filesystem::canonical(path, ignored).filename();
  if (real == "key.pem" || real == "ca-key.pem" ||
      (head.starts_with("-----BEGIN ") && absl::StrContains(head, "PRIVATE KEY-----")))
    return Invalid(path.string(), " is a private key, which must not leave its machine");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LocalUpload> LocalUpload::Find(const JobInput& input, RankRange ranks) {
  const JobInput absolute{input.field, input.kind,
                          WithoutDots(std::filesystem::absolute(input.path))};
  ASSIGN_OR_RETURN(FileSelection selection, SelectFiles(*Disk(), absolute, ranks));
  RETURN_IF_ERROR(CheckUploadName(selection.name));
  for (const auto& [name, info] : selection.files)
    RETURN_IF_ERROR(CheckMayBeSent(selection.base + name));
  return LocalUpload(std::move(selection));
}

absl::Status LocalUpload::Hash(absl::FunctionRef<void(int64_t)> on_read) {
  for (int file = 0; file < manifest_.files_size(); ++file) {
    Sha256 hash;
    RETURN_IF_ERROR(Read(file, 0, [&](std::string_view piece) {
      hash.Add(piece);
      on_read(std::ssize(piece));
      return absl::OkStatus();
    }));
    manifest_.mutable_files(file)->set_sha256(hash.Finish());
  }
  return CheckNamesAndSizes(manifest_);
}

absl::Status LocalUpload::Read(int file, int64_t offset, Store::Take take) const {
  constexpr int64_t kLargestRead = 1 << 20;
  const std::string& name = manifest_.files(file).name();
  const std::string path = selection_.base + name;
  const BlobInfo& found = selection_.files.at(name);
  std::ifstream stream(path, std::ios::binary);
  stream.seekg(offset);
  std::string piece;
  do {
    piece.resize(std::min(found.size - offset, kLargestRead));
    const bool read = !stream.read(piece.data(), std::ssize(piece)).fail();
    // No piece of a file that has changed is passed on.
    if (Disk()->Stat(path).value_or(BlobInfo()).version != found.version)
      return Invalid(path, " changed while it was read; upload it once nothing writes to it");
    if (!read) return absl::DataLossError("cannot read all of " + path);
    RETURN_IF_ERROR(take(piece));
    offset += std::ssize(piece);
  } while (offset < found.size);
  return absl::OkStatus();
}

}  // namespace tandem
