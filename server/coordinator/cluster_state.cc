#include "server/coordinator/cluster_state.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "spdlog/spdlog.h"

namespace tandem {

ClusterState::ClusterState(std::unique_ptr<JobStore> store, std::unique_ptr<Leadership> leadership,
                           double member_timeout, JobRun::OnChange on_change)
    : store_(std::move(store)),
      leadership_(std::move(leadership)),
      on_change_(std::move(on_change)),
      scheduler_({leadership_->epoch(), member_timeout, Now(), UnixNow() - Now()},
                 std::bind_front(&ClusterState::OnChange, this)),
      records_(
          [this](const JobRecord& record) {
            RETURN_IF_ERROR(leadership_->Check());
            return store_->Save(record);
          },
          kStalledStoreSeconds) {}

absl::Status ClusterState::LoadJobs() {
  ASSIGN_OR_RETURN(std::vector<JobStore::Loaded> jobs,
                   store_->LoadCurrent(Scheduler::kListedEndedJobs));
  for (auto& [record, lacks_index] : jobs) {
    if (lacks_index) records_.Write(record);
    scheduler_.Add(std::move(record));
  }
  spdlog::info("leading in epoch {}, with {} open job(s) in {}", leadership_->epoch(),
               scheduler_.open_jobs().size(), store_->store()->Describe(""));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<JobRun>> ClusterState::Find(Lock& lock, const std::string& job_id) {
  RETURN_IF_ERROR(leadership_->Check());
  if (auto held = scheduler_.Find(job_id); held.ok()) return held;
  lock.unlock();
  absl::StatusOr<JobRecord> record = store_->Load(job_id);
  lock.lock();
  if (record.ok()) {
    scheduler_.Add(*std::move(record));
  } else if (!absl::IsNotFound(record.status())) {
    return record.status();
  }
  return scheduler_.Find(job_id);
}

absl::StatusOr<std::shared_ptr<JobRun>> ClusterState::FindByName(Lock& lock,
                                                                 const std::string& name) {
  // This pointer keeps a job that is not yet in the index from being forgotten meanwhile.
  std::shared_ptr<JobRun> held = scheduler_.FindByName(name);
  if (held != nullptr && !HasEnded(held->record().status())) return held;
  lock.unlock();
  const absl::StatusOr<std::vector<std::string>> ids = store_->EndedGuestJobs(name);
  lock.lock();
  RETURN_IF_ERROR(ids.status());
  for (const std::string& id : *ids) {
    const absl::StatusOr<std::shared_ptr<JobRun>> run = Find(lock, id);
    // The index outlives a folder that the user has removed.
    if (absl::IsNotFound(run.status())) continue;
    RETURN_IF_ERROR(run.status());
    if ((*run)->job().name() == name) break;
  }
  return scheduler_.FindByName(name);
}

void ClusterState::OnChange(const JobRun& run, bool durable) {
  if (durable) records_.Write(run.record());
  for (const std::string& note : run.new_notes()) spdlog::info("job {}: {}", run.id(), note);
  on_change_(run, durable);
  changed_.notify_all();
}

}  // namespace tandem
