#include "worker/remote/cache_entry.h"

#include <cerrno>
#include <cstdio>
#include <map>
#include <numeric>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "common/inputs/manifest.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

absl::Status DataCacheError(const Path& path, int error) {
  return absl::ErrnoToStatus(error, "cannot write " + path.string());
}

Path UseLockOf(const Path& entry) { return entry.string() + ".lock"; }

void TrimCache(const CacheOptions& options) {
  std::multimap<fs::file_time_type, Path, std::greater<>> newest_first;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator entry(options.folder, error), end; entry != end;
       entry.increment(error)) {
    if (IsSha256(entry->path().filename().native()))
      newest_first.emplace(fs::last_write_time(entry->path() / "bytes", ignored), entry->path());
  }
  int64_t unused = 0;
  for (const auto& [time, entry] : newest_first) {
    const auto lock = CacheLock::Acquire(
        UseLockOf(entry), CacheLock::Mode::kExclusive, [] { return true; }, DataCacheError);
    if (!lock.ok() || !(*lock)->excludes_others()) continue;
    int64_t bytes = 0;
    if (absl::SimpleAtoi(ReadFile(entry / "bytes").value_or(""), &bytes) &&
        bytes <= options.most_unused - unused) {
      unused += bytes;
      continue;
    }
    fs::remove_all(entry, ignored);
    fs::remove(UseLockOf(entry), ignored);
  }
}

}  // namespace

CacheEntry::CacheEntry(CacheOptions options, const std::string& key, UploadManifest manifest)
    : options_(std::move(options)),
      folder_(options_.folder / key),
      manifest_(std::move(manifest)) {}

CacheEntry::~CacheEntry() {
  std::error_code ignored;
  fs::last_write_time(folder_ / "bytes", fs::file_time_type::clock::now(), ignored);
  use_.reset();
  TrimCache(options_);
}

absl::StatusOr<std::unique_ptr<CacheEntry>> CacheEntry::Open(const CacheOptions& options,
                                                             const std::string& key,
                                                             UploadManifest manifest,
                                                             Download download) {
  RETURN_IF_ERROR(CheckNamesAndSizes(manifest));
  const int64_t bytes = CountedBytes(manifest);
  std::unique_ptr<CacheEntry> entry(new CacheEntry(options, key, std::move(manifest)));
  RETURN_IF_ERROR(MakePrivateDirectory(options.folder));
  ASSIGN_OR_RETURN(entry->use_,
                   CacheLock::Acquire(UseLockOf(entry->folder_), CacheLock::Mode::kShared,
                                      options.cancelled, DataCacheError));
  if (!entry->use_->excludes_others()) {
    return absl::FailedPreconditionError(
        options.folder.string() +
        " is on a file system without locks; set TANDEM_CACHE to a folder on a local disk");
  }
  TrimCache(options);
  RETURN_IF_ERROR(MakeDirectories(entry->files()));
  RETURN_IF_ERROR(WriteFile(entry->folder_ / "bytes", absl::StrCat(bytes)));
  RETURN_IF_ERROR(entry->Fill(download));
  return entry;
}

absl::Status CacheEntry::Fill(Download download) {
  // The long check of sound files needs no lock, so a machine's workers do it side by side.
  std::vector<int> wanted(manifest_.files_size());
  std::iota(wanted.begin(), wanted.end(), 0);
  TakeRecordedHashes();
  ASSIGN_OR_RETURN(wanted, FindUnsound(wanted));

  ASSIGN_OR_RETURN(const std::unique_ptr<CacheLock> lock,
                   CacheLock::Acquire(folder_ / "fill.lock", CacheLock::Mode::kExclusive,
                                      options_.cancelled, DataCacheError));
  RemoveStrays();
  TakeRecordedHashes();
  ASSIGN_OR_RETURN(wanted, FindUnsound(wanted));
  if (wanted.empty()) return absl::OkStatus();
  for (const int file : wanted) {
    UploadManifest::File& stated = *manifest_.mutable_files(file);
    if (Exists(files() / stated.name()) && !stated.sha256().empty())
      spdlog::warn("the cached copy of {} is damaged, and is fetched again", stated.name());
  }
  absl::Status status = download(*this, wanted);
  // Also after a failure, so that the files which did arrive are known to be sound.
  status.Update(WriteFile(folder_ / "manifest", manifest_.SerializeAsString()));
  return status;
}

void CacheEntry::TakeRecordedHashes() {
  UploadManifest recorded;
  if (!recorded.ParseFromString(ReadFile(folder_ / "manifest").value_or("")) ||
      recorded.files_size() != manifest_.files_size())
    return;
  for (int i = 0; i < recorded.files_size(); ++i) {
    if (manifest_.files(i).sha256().empty())
      manifest_.mutable_files(i)->set_sha256(recorded.files(i).sha256());
  }
}

absl::StatusOr<std::vector<int>> CacheEntry::FindUnsound(const std::vector<int>& candidates) const {
  std::vector<int> unsound;
  for (const int index : candidates) {
    const UploadManifest::File& file = manifest_.files(index);
    const Path path = files() / file.name();
    if (std::error_code ignored;
        !file.sha256().empty() && fs::is_regular_file(fs::symlink_status(path, ignored))) {
      const absl::StatusOr<std::string> hash = FileSha256(path, options_.cancelled);
      if (absl::IsCancelled(hash.status())) return hash.status();
      if (hash.value_or("") == file.sha256()) continue;
    }
    unsound.push_back(index);
  }
  return unsound;
}

// A glob or a folder of images would take in a file that is not of the manifest.
void CacheEntry::RemoveStrays() const {
  std::set<Path> known;
  for (const UploadManifest::File& file : manifest_.files()) known.insert(files() / file.name());
  std::vector<Path> strays;
  std::error_code error;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(files(), error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::file_status kind = entry->symlink_status(ignored);
    if (known.contains(entry->path()) ? !fs::is_regular_file(kind) : !fs::is_directory(kind))
      strays.push_back(entry->path());
  }
  for (const Path& stray : strays) fs::remove_all(stray, ignored);
}

Path CacheEntry::PartialPath(int file) const { return folder_ / "partial" / absl::StrCat(file); }

int64_t CacheEntry::ResumeOffset(int file) const {
  return PartialFile::ResumeOffset(PartialPath(file), manifest_.files(file));
}

absl::StatusOr<std::unique_ptr<PartialFile>> CacheEntry::Begin(int file, int64_t offset) const {
  return PartialFile::Open(PartialPath(file), manifest_.files(file), offset);
}

absl::Status CacheEntry::Finish(int file, const PartialFile& partial) {
  ASSIGN_OR_RETURN(const std::string hash, partial.Verify(options_.cancelled));
  const Path path = files() / manifest_.files(file).name();
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  if (std::rename(partial.path().c_str(), path.c_str()) != 0) return DataCacheError(path, errno);
  manifest_.mutable_files(file)->set_sha256(hash);
  return absl::OkStatus();
}

}  // namespace tandem
