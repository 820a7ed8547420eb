#include "server/coordinator/storage/job_store.h"

#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/store/directory_store.h"
#include "server/coordinator/guests/guest_workers.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {
namespace {

constexpr int kFormatVersion = 1;
constexpr size_t kLongestId = 40;
constexpr const char* kEndedFolder = "index/ended/";

std::string RecordKey(const std::string& id) { return absl::StrCat("jobs/", id, "/record.pb"); }

// A job's name is any text, so its folder is named by a hash.
std::string GuestsFolder(const std::string& name) {
  return absl::StrCat("index/guests/", HashText(XXH3_64bits(name.data(), name.size())), "/");
}

// Absent unless `id` has the form of a job's id, and so is safe in a key.
std::optional<int64_t> SerialOf(const std::string& id) {
  int64_t serial = 0;
  if (id.size() > kLongestId || id.find_first_not_of("0123456789abcdef-") != std::string::npos ||
      !absl::SimpleAtoi(id.substr(0, id.find('-')), &serial))
    return std::nullopt;
  return serial;
}

// Leaves out the names that are no ids.
absl::StatusOr<std::vector<std::string>> ListNewestFirst(Store& store, const std::string& folder) {
  ASSIGN_OR_RETURN(std::vector<std::string> ids, store.List(folder));
  std::erase_if(ids, [](const std::string& id) { return !SerialOf(id).has_value(); });
  std::ranges::sort(ids, [](const auto& a, const auto& b) { return SubmittedBefore()(b, a); });
  return ids;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Store>> StoreOf(const ServerConfig& config,
                                               const S3Options& options) {
  if (config.has_store()) return OpenS3Store(config.store(), options);
  return NewDirectoryStore(config.state_dir());
}

JobStore::JobStore(Path state_dir, std::unique_ptr<FileLock> lock, std::shared_ptr<Store> store)
    : state_dir_(std::move(state_dir)), lock_(std::move(lock)), store_(std::move(store)) {}

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const Path& state_dir,
                                                         std::shared_ptr<Store> store) {
  RETURN_IF_ERROR(MakePrivateDirectory(state_dir / "jobs"));
  RETURN_IF_ERROR(MakePrivateDirectory(state_dir / "index"));
  ASSIGN_OR_RETURN(auto lock, FileLock::Acquire(state_dir / "lock", /*wait=*/false));
  return std::unique_ptr<JobStore>(new JobStore(state_dir, std::move(lock), std::move(store)));
}

absl::StatusOr<std::vector<JobStore::Loaded>> JobStore::LoadCurrent(int ended) {
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, ListNewestFirst(*store_, "jobs/"));
  ASSIGN_OR_RETURN(const std::vector<std::string> indexed, store_->List(kEndedFolder));
  if (!ids.empty()) last_serial_ = SerialOf(ids.front()).value_or(0);
  std::vector<Loaded> jobs;
  for (const std::string& id : ids) {
    const bool is_indexed = std::ranges::binary_search(indexed, id);
    if (is_indexed && ended <= 0) continue;
    absl::StatusOr<JobRecord> record = Load(id);
    // A folder with no record is a submission that was never acknowledged.
    if (absl::IsNotFound(record.status())) continue;
    RETURN_IF_ERROR(record.status());
    const bool has_ended = HasEnded(record->status());
    const bool lacks_index = has_ended && !is_indexed && !IndexAsEnded(*record).ok();
    if (!has_ended || --ended >= 0 || lacks_index)
      jobs.push_back({*std::move(record), lacks_index});
  }
  std::ranges::reverse(jobs);
  return jobs;
}

absl::StatusOr<JobRecord> JobStore::Load(const std::string& id) const {
  if (!SerialOf(id).has_value()) return absl::NotFoundError("that is no job's id");
  ASSIGN_OR_RETURN(const std::string bytes, store_->Get(RecordKey(id)));
  const std::string path = store_->Describe(RecordKey(id));
  JobRecord record;
  const bool parsed = record.ParseFromString(bytes);
  if (parsed && record.format_version() > kFormatVersion) {
    return Invalid(path, " has format version ", record.format_version(),
                   " and this release reads up to ", kFormatVersion, "; use a newer release");
  }
  if (!parsed || record.status().id() != id) {
    return Invalid(path, " is damaged; move its folder away to start without that job");
  }
  return record;
}

absl::StatusOr<std::vector<std::string>> JobStore::EndedGuestJobs(const std::string& name) const {
  return ListNewestFirst(*store_, GuestsFolder(name));
}

JobRecord JobStore::NewRecord(const Job& job) {
  JobRecord record;
  record.set_format_version(kFormatVersion);
  *record.mutable_job() = job;
  record.mutable_status()->set_id(
      absl::StrCat(++last_serial_, "-", absl::Hex(RandomId() & 0xffff, absl::kZeroPad4)));
  record.mutable_status()->set_name(job.name());
  return record;
}

absl::Status JobStore::Save(const JobRecord& record) const {
  const std::string& id = record.status().id();
  if (record.was_resumed() && !HasEnded(record.status()))
    RETURN_IF_ERROR(store_->Remove(kEndedFolder + id));
  RETURN_IF_ERROR(store_->Put(RecordKey(id), record.SerializeAsString()));
  return HasEnded(record.status()) ? IndexAsEnded(record) : absl::OkStatus();
}

absl::Status JobStore::IndexAsEnded(const JobRecord& record) const {
  const std::string& id = record.status().id();
  if (IsFoundByName(record.job()))
    RETURN_IF_ERROR(store_->Put(GuestsFolder(record.job().name()) + id, ""));
  return store_->Put(kEndedFolder + id, "");
}

absl::Status JobStore::KeepModel(const std::string& id) const {
  RETURN_IF_ERROR(store_->PutFile(ModelKey(id), ModelPath(id)));
  if (std::error_code ignored; store_->Describe(ModelKey(id)) != ModelPath(id))
    std::filesystem::remove(ModelPath(id), ignored);
  return absl::OkStatus();
}

}  // namespace tandem
