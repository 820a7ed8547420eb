#include "worker/hub/model_cache.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "worker/hub/cache_lock.h"
#include "worker/hub/safe_names.h"

namespace tandem::hf {
namespace {

namespace fs = std::filesystem;

absl::Status MakeParentFolder(const Path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return error ? CacheWriteError(path.parent_path(), error.value()) : absl::OkStatus();
}

absl::Status RunLocked(const Path& path, const CancelCheck& cancelled,
                       absl::FunctionRef<absl::Status()> work) {
  RETURN_IF_ERROR(MakeParentFolder(path));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<CacheLock> lock,
      CacheLock::Acquire(path, CacheLock::Mode::kExclusive, cancelled, CacheWriteError));
  return work();
}

// Atomically makes `link` lead to `blob`, replacing a dangling link.
absl::Status LinkToBlob(const Path& link, const Path& blob) {
  RETURN_IF_ERROR(MakeParentFolder(link));
  const Path temporary = link.parent_path() / absl::StrCat(".", absl::Hex(RandomId()), ".part");
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), temporary, error);
  // Some network file systems have no symbolic links.
  if (error) fs::copy_file(blob, temporary, error);
  if (!error) fs::rename(temporary, link, error);
  unlink(temporary.c_str());
  return error ? CacheWriteError(link, error.value()) : absl::OkStatus();
}

}  // namespace

ModelCache::ModelCache(const Path& cache, const std::string& model)
    : folder_(cache / ("models--" + absl::StrReplaceAll(model, {{"/", "--"}}))),
      locks_(cache / ".locks" / folder_.filename()) {}

std::optional<std::string> ModelCache::CachedCommit(const std::string& revision) const {
  std::string commit =
      IsCommitHash(revision) ? revision : ReadFile(folder_ / "refs" / revision, 100).value_or("");
  absl::StripAsciiWhitespace(&commit);
  if (!IsCommitHash(commit) || !Exists(folder_ / "snapshots" / commit)) return std::nullopt;
  return commit;
}

std::optional<Path> ModelCache::CachedFile(const std::string& commit,
                                           const std::string& file) const {
  Path path = folder_ / "snapshots" / commit / file;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  return path;
}

bool ModelCache::IsKnownMissing(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  return fs::is_regular_file(folder_ / ".no_exist" / commit / file, ignored);
}

void ModelCache::RecordRevision(const std::string& revision, const std::string& commit) const {
  if (IsCommitHash(revision) || CachedCommit(revision) == commit) return;
  const Path path = folder_ / "refs" / revision;
  if (MakeParentFolder(path).ok()) WriteFile(path, commit).IgnoreError();
}

void ModelCache::RecordMissing(const std::string& commit, const std::string& file) const {
  const Path path = folder_ / ".no_exist" / commit / file;
  if (MakeParentFolder(path).ok()) WriteFile(path, "").IgnoreError();
}

absl::StatusOr<Path> ModelCache::Add(
    const std::string& commit, const std::string& file, const std::string& etag,
    const CancelCheck& cancelled, absl::FunctionRef<absl::Status(const Path&)> write_blob) const {
  const Path blob = folder_ / "blobs" / etag;
  Path link = folder_ / "snapshots" / commit / file;
  RETURN_IF_ERROR(MakeParentFolder(blob));
  RETURN_IF_ERROR(RunLocked(locks_ / (etag + ".lock"), cancelled, [&] {
    if (CachedFile(commit, file).has_value()) return absl::OkStatus();
    if (!Exists(blob)) RETURN_IF_ERROR(write_blob(blob));
    return LinkToBlob(link, blob);
  }));
  return link;
}

absl::Status CacheWriteError(const Path& path, int error) {
  return Invalid("cannot write ", path.string(), ": ", std::generic_category().message(error), "; ",
                 error == ENOSPC || error == EDQUOT
                     ? "free some space, or set HF_HOME to a folder on another disk"
                     : "set HF_HOME or HF_HUB_CACHE to a folder that this user may write");
}

bool IsSnapshotBlob(const Path& folder, const Path& file) {
  std::error_code ignored;
  const Path snapshots = fs::canonical(folder, ignored).parent_path();
  const Path model = snapshots.parent_path();
  if (snapshots.filename() != "snapshots" || !model.filename().string().starts_with("models--")) {
    return false;
  }
  // A model's blob may itself link into the store that all models share, blobs/XX/HASH. Links are
  // resolved on one side only, so a `blobs` that links elsewhere matches nothing.
  const Path target = fs::canonical(file, ignored).parent_path();
  return target == model / "blobs" || target.parent_path() == model.parent_path() / "blobs";
}

}  // namespace tandem::hf
