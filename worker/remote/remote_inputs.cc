#include "worker/remote/remote_inputs.h"

#include "absl/strings/str_replace.h"
#include "common/base/cache.h"
#include "common/inputs/manifest.h"
#include "worker/remote/bucket_input.h"

namespace tandem {

absl::StatusOr<Job> RemoteInputs::Fetch(const Job& job) {
  const RankRange ranks =
      options_.rank.has_value() ? RankRange::Only(*options_.rank) : RankRange::Of(job);
  return RewriteInputs(job, [&](const JobInput& input) { return Fetch(input, ranks); });
}

absl::StatusOr<std::string> RemoteInputs::Fetch(const JobInput& input, RankRange ranks) {
  if (!IsRemote(input.path)) return input.path;
  const CacheOptions cache{std::filesystem::absolute(RemoteFilesFolder()),
                           GibToBytes(options_.cache_gb), options_.cancelled};
  Copy copy;
  std::string name;
  if (input.path.starts_with(kS3Scheme)) {
    ASSIGN_OR_RETURN(const BucketInput found,
                     BucketInput::Find(input, ranks, options_.roots, options_.cancelled));
    ASSIGN_OR_RETURN(copy.entry, found.Fetch(cache));
    copy.origin = found.base_url();
    name = found.selection.name;
  } else {
    ASSIGN_OR_RETURN(const UploadUrl url, UploadUrl::Parse(input.path));
    if (!options_.uploads.has_value())
      return Invalid(input.path, " is kept by a cluster, and only its jobs can read it");
    ASSIGN_OR_RETURN(
        copy.entry,
        FetchUpload(*options_.uploads, url, input.is_data() ? options_.rank : std::nullopt, cache));
    name = url.name;
  }
  return (copies_.emplace_back(std::move(copy)).entry->files() / name).string();
}

absl::StatusOr<std::string> RemoteInputs::FetchModel(const std::string& name, bool with_weights) {
  return Fetch(
      JobInput{"", with_weights ? JobInput::Kind::kPretrained : JobInput::Kind::kTokenizer, name});
}

std::vector<std::string> RemoteInputs::folders() const {
  std::vector<std::string> folders;
  for (const Copy& copy : copies_) folders.push_back(copy.entry->files());
  return folders;
}

std::string RemoteInputs::WithOwnNames(const std::string& text) const {
  std::vector<std::pair<std::string, std::string>> names;
  for (const Copy& copy : copies_) {
    names.emplace_back(copy.entry->files() / "", copy.origin);
    names.emplace_back(copy.entry->files(), copy.origin.empty() ? "the upload" : copy.origin);
  }
  return absl::StrReplaceAll(text, names);
}

absl::Status RemoteInputs::WithOwnNames(const absl::Status& status) const {
  return {status.code(), WithOwnNames(std::string(status.message()))};
}

}  // namespace tandem
