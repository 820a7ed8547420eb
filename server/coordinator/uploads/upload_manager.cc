#include "server/coordinator/uploads/upload_manager.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "common/base/clock.h"
#include "common/base/sha256.h"
#include "common/inputs/job_inputs.h"
#include "common/inputs/manifest.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr char kStagingFolder[] = "incoming";
constexpr size_t kLargestSlice = 1 << 20;

void RemoveFolder(const Path& folder) {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

}  // namespace

std::set<UploadId> UploadsOf(const std::string& owner, const Job& job, bool only_model) {
  std::set<UploadId> ids;
  for (const JobInput& input : InputsOf(job)) {
    const absl::StatusOr<UploadUrl> url = UploadUrl::Parse(input.path);
    if (url.ok() && !(only_model && input.is_data())) ids.insert(*UploadId::Of(owner, url->hash));
  }
  return ids;
}

UploadManager::UploadManager(const ServerConfig& config, Store* store, InUse in_use)
    : store_(store),
      state_dir_(config.state_dir()),
      most_in_all_(GibToBytes(config.uploads_gb())),
      in_use_(std::move(in_use)) {
  limits_.set_most_bytes(std::min(GibToBytes(config.upload_gb()), most_in_all_));
}

Path UploadManager::StagingOf(const UploadId& id) const {
  return state_dir_ / kStagingFolder / absl::StrCat(id.owner_hash, "-", id.hash);
}

absl::Status UploadManager::Load() {
  if (loaded_) return absl::OkStatus();
  RETURN_IF_ERROR(MakePrivateDirectory(state_dir_ / "uploads"));
  RETURN_IF_ERROR(MakePrivateDirectory(state_dir_ / kStagingFolder));
  ASSIGN_OR_RETURN(const auto records, store_.LoadRecords());
  std::set<Path> staged;
  for (const auto& [id, record] : records) {
    entries_[id].record = record;
    if (!record.complete()) staged.insert(StagingOf(id));
  }
  // Another coordinator may have finished or removed what this machine had begun to receive.
  std::error_code error;
  for (std::filesystem::directory_iterator entry(state_dir_ / kStagingFolder, error), end;
       entry != end; entry.increment(error)) {
    if (!staged.contains(entry->path())) RemoveFolder(entry->path());
  }
  loaded_ = true;
  return absl::OkStatus();
}

absl::Status UploadManager::Update(const UploadId& id, bool complete) {
  UploadRecord& record = entries_.at(id).record;
  UploadRecord changed = record;
  changed.set_used_at(UnixNow());
  changed.set_complete(complete);
  RETURN_IF_ERROR(store_.SaveRecord(id, changed));
  record = changed;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<UploadId>> UploadManager::ChooseVictims(int64_t bytes,
                                                                   std::set<UploadId> keep) const {
  // A pin is dropped only once its job is open, so the pins are looked at before the jobs.
  for (const auto& [id, entry] : entries_) {
    if (entry.pin.use_count() > 1) keep.insert(id);
  }
  ASSIGN_OR_RETURN(std::set<UploadId> named, in_use_());
  keep.merge(named);

  int64_t total = bytes;
  std::multimap<double, UploadId> unused;
  for (const auto& [id, entry] : entries_) {
    total += entry.record.bytes();
    if (!keep.contains(id)) unused.emplace(entry.record.used_at(), id);
  }
  std::vector<UploadId> victims;
  for (auto oldest = unused.begin();
       total > most_in_all_ || entries_.size() - victims.size() >= kMostUploads; ++oldest) {
    if (oldest == unused.end()) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the coordinator has no room for ", BinarySizeText(bytes), ": it keeps ", kMostUploads,
          " uploads and ", BinarySizeText(most_in_all_), ", and those in use have ",
          BinarySizeText(total - bytes), "; wait for a job to end, or raise uploads_gb"));
    }
    victims.push_back(oldest->second);
    total -= entries_.at(oldest->second).record.bytes();
  }
  return victims;
}

absl::Status UploadManager::Remove(const UploadId& id) {
  UploadRecord& record = entries_.at(id).record;
  record.set_complete(false);
  RETURN_IF_ERROR(store_.SaveRecord(id, record));
  std::vector<UploadId> all;
  for (const auto& [other, entry] : entries_) all.push_back(other);
  RETURN_IF_ERROR(store_.Remove(id, all));
  RemoveFolder(StagingOf(id));
  spdlog::info("removed upload {}, of {}, to make room", id.hash, BinarySizeText(record.bytes()));
  entries_.erase(id);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<void>> UploadManager::Admit(const UploadId& id,
                                                           std::string_view manifest, int64_t bytes,
                                                           std::set<UploadId> keep) {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(in_use_().status());
  RETURN_IF_ERROR(Load());
  std::vector<UploadId> victims;
  if (!entries_.contains(id)) {
    ASSIGN_OR_RETURN(victims, ChooseVictims(bytes, std::move(keep)));
  }
  Entry& entry = entries_[id];
  entry.record.set_bytes(bytes);
  // The manifest is stored before the victims go, so that the files which it shares with them stay.
  absl::Status status = Update(id, entry.record.complete());
  if (status.ok()) status = store_.SaveManifest(id, manifest);
  for (const UploadId& victim : victims) {
    if (status.ok()) status = Remove(victim);
  }
  if (status.ok()) return entry.pin;
  // The next offer must make room again.
  if (!victims.empty()) entries_.erase(id);
  return status;
}

absl::StatusOr<OfferResponse> UploadManager::Offer(const std::string& owner,
                                                   const OfferRequest& request) {
  ASSIGN_OR_RETURN(const UploadManifest manifest, ParseManifest(request.manifest()));
  const int64_t bytes = CountedBytes(manifest);
  RETURN_IF_ERROR(CheckUploadSize(bytes, limits_));
  ASSIGN_OR_RETURN(const UploadId id, UploadId::Of(owner, Sha256Of(request.manifest())));
  std::set<UploadId> keep;
  for (const std::string& hash : request.keep()) keep.insert({id.owner_hash, hash});
  ASSIGN_OR_RETURN(const std::shared_ptr<void> pin,
                   Admit(id, request.manifest(), bytes, std::move(keep)));

  ASSIGN_OR_RETURN(const std::vector<int> missing, store_.FindMissing(id, manifest));
  OfferResponse response;
  for (const int file : missing) {
    FileOffset& start = *response.add_missing();
    start.set_file(file);
    start.set_offset(PartialFile::ResumeOffset(UploadReceiver::StagedFile(StagingOf(id), file),
                                               manifest.files(file)));
  }
  const std::scoped_lock lock(mutex_);
  const Entry& entry = entries_.at(id);
  if (missing.empty() && !entry.record.complete()) {
    RETURN_IF_ERROR(Update(id, /*complete=*/true));
    if (entry.sender.expired()) RemoveFolder(StagingOf(id));
  }
  return response;
}

absl::StatusOr<std::unique_ptr<UploadReceiver>> UploadManager::Receive(const UploadId& id) {
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(Load());
  const auto found = entries_.find(id);
  if (found == entries_.end())
    return absl::NotFoundError("that upload has not been offered, or was removed to make room");
  if (!found->second.sender.expired())
    return absl::AbortedError("another sender is at work on the same upload");
  const auto claim = std::make_shared<Pins>(Pins{found->second.pin});
  found->second.sender = claim;
  lock.unlock();
  ASSIGN_OR_RETURN(UploadManifest manifest, store_.LoadManifest(id));
  return std::make_unique<UploadReceiver>(&store_, id, std::move(manifest), StagingOf(id), claim);
}

absl::Status UploadManager::Fetch(const UploadId& id, const FetchRequest& request,
                                  absl::FunctionRef<absl::Status(const FileSlice&)> send) const {
  FileSlice slice;
  const auto send_at = [&](int64_t offset, std::string_view data) {
    slice.mutable_start()->set_offset(offset);
    slice.set_data(data);
    return send(slice);
  };
  if (request.files().empty()) {
    ASSIGN_OR_RETURN(const std::string bytes, store_.LoadManifestBytes(id));
    for (size_t at = 0; at < bytes.size(); at += kLargestSlice)
      RETURN_IF_ERROR(send_at(static_cast<int64_t>(at), bytes.substr(at, kLargestSlice)));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const UploadManifest manifest, store_.LoadManifest(id));
  for (const FileOffset& start : request.files()) {
    if (start.file() < 0 || start.file() >= manifest.files_size() || start.offset() < 0 ||
        start.offset() > manifest.files(start.file()).size())
      return Invalid("the upload has no byte ", start.offset(), " of a file ", start.file());
    const UploadManifest::File& file = manifest.files(start.file());
    slice.mutable_start()->set_file(start.file());
    // A store reads only whole blobs, so what the caller has is read and passed over.
    int64_t end = 0;
    RETURN_IF_ERROR(store_.ReadFile(id, file, [&](std::string_view piece) {
      const int64_t offset = std::max(end, start.offset());
      end += std::ssize(piece);
      if (end <= offset) return absl::OkStatus();
      return send_at(offset, piece.substr(piece.size() - (end - offset)));
    }));
    if (start.offset() == file.size()) RETURN_IF_ERROR(send_at(file.size(), ""));
  }
  return absl::OkStatus();
}

absl::StatusOr<UploadManager::Pins> UploadManager::Use(const UploadId& id) {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(Load());
  const auto found = entries_.find(id);
  if (found == entries_.end()) return Pins();
  // A full disk must not keep an export from its model.
  Update(id, found->second.record.complete()).IgnoreError();
  return Pins{found->second.pin};
}

absl::StatusOr<UploadManager::Pins> UploadManager::PinFor(const std::string& owner,
                                                          const Job& job) {
  Pins pins;
  for (const JobInput& input : InputsOf(job)) {
    if (!input.path.starts_with(kUploadScheme)) continue;
    const absl::StatusOr<UploadUrl> url = UploadUrl::Parse(input.path);
    RETURN_IF_ERROR(WithContext(input.field, url.status()));
    ASSIGN_OR_RETURN(const UploadId id, UploadId::Of(owner, url->hash));
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(Load());
    const auto found = entries_.find(id);
    if (found == entries_.end() || !found->second.record.complete()) {
      return Invalid(input.field, ": the job's owner has no upload ", input.path,
                     ", or it was removed to make room; send it with --upload --set ", input.field,
                     "=PATH");
    }
    RETURN_IF_ERROR(Update(id, /*complete=*/true));
    pins.push_back(found->second.pin);
  }
  return pins;
}

}  // namespace tandem
