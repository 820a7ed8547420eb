#include "worker/hub/remote_model.h"

#include <utility>

#include "common/base/status.h"

namespace tandem::hf {

RemoteModel::RemoteModel(const std::string& model, const Settings& settings, CancelCheck cancelled,
                         ProgressReport progress)
    : client_(settings, model, cancelled),
      cache_(settings.cache, model),
      cancelled_(std::move(cancelled)),
      progress_(std::move(progress)) {}

absl::StatusOr<RemoteModel> RemoteModel::Open(const std::string& name, const Settings& settings,
                                              CancelCheck cancelled, ProgressReport progress) {
  const size_t at = name.find('@');
  RemoteModel model(name.substr(0, at), settings, std::move(cancelled), std::move(progress));
  model.revision_ = at == std::string::npos ? "main" : name.substr(at + 1);
  RETURN_IF_ERROR(model.ResolveRevision());
  return model;
}

absl::StatusOr<bool> RemoteModel::Has(const std::string& file) const {
  if (FromCache(file).has_value()) return true;
  ASSIGN_OR_RETURN(const FileInfo info, Stat(file, /*required=*/false));
  return info.exists;
}

absl::StatusOr<std::optional<Path>> RemoteModel::Find(const std::string& file) const {
  if (std::optional<Path> path = FromCache(file)) return path;
  const absl::StatusOr<FileInfo> info = Stat(file, /*required=*/false);
  if (!info.ok() && (!opened_from_cache_ || absl::IsCancelled(info.status()))) return info.status();
  if (!info.ok() || !info->exists) return std::nullopt;
  return Download(file, *info);
}

absl::StatusOr<Path> RemoteModel::Get(const std::string& file) const {
  if (std::optional<Path> path = FromCache(file)) return *std::move(path);
  ASSIGN_OR_RETURN(const FileInfo info, Stat(file, /*required=*/true));
  if (info.exists) return Download(file, info);
  if (info.http_status == 403) {
    return Invalid("the hub refuses ", file, " with HTTP 403; check HF_TOKEN and HF_ENDPOINT");
  }
  return absl::NotFoundError(absl::StrCat("revision ", revision_, " has no file ", file));
}

absl::Status RemoteModel::ResolveRevision() {
  const std::optional<std::string> cached = cache_.CachedCommit(revision_);
  if (cached != revision_) {
    // The hub names the commit in its answer about any file, even a missing one.
    const absl::StatusOr<FileInfo> info = client_.Stat(
        revision_, "config.json", cached ? Client::Patience::kBrief : Client::Patience::kFull);
    if (info.ok() && !info->commit.empty()) {
      commit_ = info->commit;
      return absl::OkStatus();
    }
    if (absl::IsCancelled(info.status())) return info.status();
    if (!cached.has_value()) {
      if (absl::IsUnavailable(info.status())) {
        return WithContext("the model is not in the cache", info.status());
      }
      RETURN_IF_ERROR(info.status());
      return absl::NotFoundError(absl::StrCat(
          "the hub has no such model or revision with a config.json (HTTP ", info->http_status,
          "); check the name, or if the model is gated or private, set HF_TOKEN"));
    }
  }
  commit_ = *cached;
  opened_from_cache_ = true;
  return absl::OkStatus();
}

std::optional<Path> RemoteModel::FromCache(const std::string& file) const {
  std::optional<Path> path = cache_.CachedFile(commit_, file);
  if (path.has_value() && !opened_from_cache_) cache_.RecordRevision(revision_, commit_);
  return path;
}

absl::StatusOr<FileInfo> RemoteModel::Stat(const std::string& file, bool required) const {
  if (cache_.IsKnownMissing(commit_, file)) return FileInfo{};
  const bool brief = opened_from_cache_ && !required;
  absl::StatusOr<FileInfo> info =
      client_.Stat(commit_, file, brief ? Client::Patience::kBrief : Client::Patience::kFull);
  if (!info.ok()) return WithContext(file + " is not in the cache", info.status());
  // A mirror's unexplained 403 or 404 may pass, so only the hub's own answer is recorded.
  if (!info->exists && !info->commit.empty()) cache_.RecordMissing(commit_, file);
  return info;
}

absl::StatusOr<Path> RemoteModel::Download(const std::string& file, const FileInfo& info) const {
  absl::StatusOr<Path> path =
      cache_.Add(commit_, file, info.etag, cancelled_, [&](const Path& blob) {
        return DownloadBlob(client_, file, info, blob, cancelled_, progress_);
      });
  if (!path.ok()) return WithContext(file, path.status());
  if (!opened_from_cache_) cache_.RecordRevision(revision_, commit_);
  return path;
}

}  // namespace tandem::hf
