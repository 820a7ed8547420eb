#include "server/coordinator/job_store.h"

#include <map>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/base/random.h"
#include "common/base/status.h"

namespace tandem {
namespace {

constexpr int kFormatVersion = 1;
constexpr char kRecordName[] = "record.pb";

absl::StatusOr<JobRecord> LoadRecord(const Path& folder) {
  const Path path = folder / kRecordName;
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  JobRecord record;
  const bool parsed = record.ParseFromString(bytes);
  if (parsed && record.format_version() > kFormatVersion) {
    return Invalid(path.string(), " has format version ", record.format_version(),
                   " and this release reads up to ", kFormatVersion, "; use a newer release");
  }
  if (!parsed || record.status().id() != folder.filename()) {
    return Invalid(path.string(), " is damaged; move its folder away to start without that job");
  }
  return record;
}

}  // namespace

JobStore::JobStore(Path jobs, std::unique_ptr<FileLock> lock)
    : jobs_(std::move(jobs)), lock_(std::move(lock)) {}

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const Path& state_dir) {
  RETURN_IF_ERROR(MakeDirectories(state_dir / "jobs"));
  ASSIGN_OR_RETURN(auto lock, FileLock::Acquire(state_dir / "lock", /*wait=*/false));
  return std::unique_ptr<JobStore>(new JobStore(state_dir / "jobs", std::move(lock)));
}

absl::StatusOr<std::vector<JobRecord>> JobStore::LoadAll() {
  std::multimap<int64_t, Path> folders;
  std::error_code error;
  for (const Path& folder : std::filesystem::directory_iterator(jobs_, error)) {
    const std::string name = folder.filename();
    // A folder with no record is a submission that was never acknowledged.
    if (int64_t serial = 0;
        absl::SimpleAtoi(name.substr(0, name.find('-')), &serial) && Exists(folder / kRecordName)) {
      folders.emplace(serial, folder);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + jobs_.string());
  std::vector<JobRecord> records;
  for (const auto& [serial, folder] : folders) {
    ASSIGN_OR_RETURN(records.emplace_back(), LoadRecord(folder));
    last_serial_ = serial;
  }
  return records;
}

absl::StatusOr<JobRecord> JobStore::Create(const Job& job) {
  JobRecord record;
  record.set_format_version(kFormatVersion);
  *record.mutable_job() = job;
  record.mutable_status()->set_id(
      absl::StrCat(++last_serial_, "-", absl::Hex(RandomId() & 0xffff, absl::kZeroPad4)));
  record.mutable_status()->set_name(job.name());
  RETURN_IF_ERROR(MakeDirectories(jobs_ / record.status().id()));
  RETURN_IF_ERROR(Save(record));
  return record;
}

absl::Status JobStore::Save(const JobRecord& record) const {
  return WriteFile(jobs_ / record.status().id() / kRecordName, record.SerializeAsString());
}

}  // namespace tandem
