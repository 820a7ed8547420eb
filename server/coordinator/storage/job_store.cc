#include "server/coordinator/storage/job_store.h"

#include <map>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "server/store/directory_store.h"
#include "server/store/s3_store.h"

namespace tandem {
namespace {

constexpr int kFormatVersion = 1;

std::string RecordKey(const std::string& id) { return absl::StrCat("jobs/", id, "/record.pb"); }

absl::StatusOr<JobRecord> LoadRecord(Store& store, const std::string& id) {
  ASSIGN_OR_RETURN(const std::string bytes, store.Get(RecordKey(id)));
  const std::string path = store.Describe(RecordKey(id));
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

}  // namespace

JobStore::JobStore(Path state_dir, std::unique_ptr<FileLock> lock, std::shared_ptr<Store> store)
    : state_dir_(std::move(state_dir)), lock_(std::move(lock)), store_(std::move(store)) {}

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const ServerConfig& config) {
  const Path state_dir = config.state_dir();
  RETURN_IF_ERROR(MakePrivateDirectory(state_dir / "jobs"));
  ASSIGN_OR_RETURN(auto lock, FileLock::Acquire(state_dir / "lock", /*wait=*/false));
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store,
                   config.has_store() ? OpenS3Store(config.store()) : NewDirectoryStore(state_dir));
  return std::unique_ptr<JobStore>(new JobStore(state_dir, std::move(lock), std::move(store)));
}

absl::StatusOr<std::vector<JobRecord>> JobStore::LoadAll() {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->List("jobs/"));
  std::multimap<int64_t, std::string> ids;
  for (const std::string& name : names) {
    if (int64_t serial = 0; absl::SimpleAtoi(name.substr(0, name.find('-')), &serial))
      ids.emplace(serial, name);
  }
  std::vector<JobRecord> records;
  for (const auto& [serial, id] : ids) {
    absl::StatusOr<JobRecord> record = LoadRecord(*store_, id);
    // A folder with no record is a submission that was never acknowledged.
    if (absl::IsNotFound(record.status())) continue;
    ASSIGN_OR_RETURN(records.emplace_back(), std::move(record));
    last_serial_ = serial;
  }
  return records;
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
  return store_->Put(RecordKey(record.status().id()), record.SerializeAsString());
}

absl::Status JobStore::KeepModel(const std::string& id) const {
  const std::scoped_lock lock(keeping_);
  RETURN_IF_ERROR(store_->PutFile(ModelKey(id), ModelPath(id)));
  if (std::error_code ignored; store_->Describe(ModelKey(id)) != ModelPath(id))
    std::filesystem::remove(ModelPath(id), ignored);
  return absl::OkStatus();
}

}  // namespace tandem
