// The Scheduler behind the coordinator's one lock, with its jobs' records kept in the store.
//
// The store is never touched with the lock held. A changed record is written in the background, and
// a job that the Scheduler has forgotten is read back with the lock released.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "server/coordinator/access/member_holders.h"
#include "server/coordinator/scheduler/scheduler.h"
#include "server/coordinator/storage/job_store.h"
#include "server/coordinator/storage/leadership.h"
#include "server/coordinator/storage/record_writer.h"

namespace tandem {

class ClusterState {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // No member hears of a change before its record is stored, unless that takes longer than this.
  static constexpr double kStalledStoreSeconds = 3;

  // `on_change` is called with the lock held.
  ClusterState(std::unique_ptr<JobStore> store, std::unique_ptr<Leadership> leadership,
               double member_timeout, JobRun::OnChange on_change);
  ClusterState(const ClusterState&) = delete;
  ClusterState& operator=(const ClusterState&) = delete;

  // Call it once, before any other thread uses the state.
  absl::Status LoadJobs();

  // These three are thread-safe, and need no lock.
  JobStore& store() const { return *store_; }
  Leadership& leadership() const { return *leadership_; }
  RecordWriter& records() { return records_; }

  Lock Acquire() { return Lock(mutex_); }
  // Call the rest with the lock held. Those that take it may release it for a while.
  Scheduler& scheduler() { return scheduler_; }
  MemberHolders& holders() { return holders_; }
  // Signalled whenever a job has changed.
  std::condition_variable& changed() { return changed_; }
  // The job is not forgotten while the pointer lives.
  absl::StatusOr<std::shared_ptr<JobRun>> Find(Lock& lock, const std::string& job_id);
  // The latest job that its workers find by this name, or null.
  absl::StatusOr<std::shared_ptr<JobRun>> FindByName(Lock& lock, const std::string& name);

 private:
  void OnChange(const JobRun& run, bool durable);

  const std::unique_ptr<JobStore> store_;
  const std::unique_ptr<Leadership> leadership_;
  const JobRun::OnChange on_change_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Scheduler scheduler_;
  MemberHolders holders_;
  RecordWriter records_;
};

}  // namespace tandem
