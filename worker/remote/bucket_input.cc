#include "worker/remote/bucket_input.h"

#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/base/sha256.h"
#include "common/store/s3_store.h"
#include "spdlog/spdlog.h"
#include "worker/remote/in_parallel.h"

namespace tandem {
namespace {

absl::Status DownloadObject(Store& bucket, const std::string& key, const BlobInfo& listed,
                            CacheEntry& entry, int file, const std::function<bool()>& cancelled) {
  const auto changed = [&] {
    return absl::AbortedError(bucket.Describe(key) + " changed while it was read");
  };
  ASSIGN_OR_RETURN(const std::unique_ptr<PartialFile> partial, entry.Begin(file, 0));
  int64_t size = 0;
  RETURN_IF_ERROR(bucket.Read(key, [&](std::string_view piece) -> absl::Status {
    RETURN_IF_ERROR(hf::CheckNotCancelled(cancelled));
    const int64_t offset = std::exchange(size, size + std::ssize(piece));
    return size > listed.size ? changed() : partial->Write(offset, piece);
  }));
  ASSIGN_OR_RETURN(const BlobInfo now, bucket.Stat(key));
  return now.version == listed.version ? entry.Finish(file, *partial) : changed();
}

}  // namespace

absl::StatusOr<BucketInput> BucketInput::Find(const JobInput& input, RankRange ranks,
                                              const Roots& roots,
                                              const std::function<bool()>& cancelled) {
  RETURN_IF_ERROR(roots.Check(input.path));
  const std::pair<std::string, std::string> parts = absl::StrSplit(
      std::string_view(input.path).substr(kS3Scheme.size()), absl::MaxSplits('/', 1));
  BucketInput found{absl::StrCat(kS3Scheme, parts.first, "/")};
  ASSIGN_OR_RETURN(found.bucket, OpenS3Store(absl::StrCat(kS3Scheme, parts.first)));
  ASSIGN_OR_RETURN(
      found.selection,
      SelectFiles(*found.bucket, {input.field, input.kind, parts.second}, ranks, cancelled));
  for (const auto& [name, info] : found.selection.files)
    RETURN_IF_ERROR(roots.Check(found.base_url() + name));
  return found;
}

absl::StatusOr<std::unique_ptr<CacheEntry>> BucketInput::Fetch(const CacheOptions& cache) const {
  Sha256 key;
  key.Add(base_url());
  for (const auto& [name, info] : selection.files)
    key.Add(absl::StrCat("\n", name, "\n", info.size, "\n", info.version));
  const UploadManifest manifest = selection.ToManifest();
  return CacheEntry::Open(
      cache, key.Finish(), manifest, [&](CacheEntry& entry, const std::vector<int>& wanted) {
        spdlog::info("fetching {} file(s) of {}{}", wanted.size(), base_url(), selection.name);
        return InParallel(wanted.size(), [&](size_t i) {
          const std::string& name = manifest.files(wanted[i]).name();
          return DownloadObject(*bucket, selection.base + name, selection.files.at(name), entry,
                                wanted[i], cache.cancelled);
        });
      });
}

}  // namespace tandem
