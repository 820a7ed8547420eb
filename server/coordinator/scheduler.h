// The coordinator's view of the cluster: its members, its jobs, and who serves which. It does no
// I/O and is told the time. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "server/coordinator/job_run.h"
#include "server/coordinator/roster.h"

namespace tandem {

class Scheduler {
 public:
  // Called whenever the view has changed, with the job that changed it.
  using OnChange = std::function<void(const JobRecord&)>;

  // `first_view` should differ from the views of any earlier coordinator.
  Scheduler(double member_timeout_seconds, uint64_t first_view, OnChange on_change);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Takes a new job, or one from the store. One that was running when its coordinator stopped
  // fails.
  void Add(JobRecord record);
  absl::StatusOr<JobRun*> Find(const std::string& id);
  int64_t open_jobs() const { return std::ssize(open_); }

  absl::Status OnReport(const MemberReport& report, double now);
  // Gives up silent members and starts the jobs that can start. It is due several times a second;
  // a longer gap is the coordinator's own pause, and is not held against the members.
  void Tick(double now);

  // Changes whenever any member's orders may have.
  uint64_t view() const { return view_; }
  Orders OrdersFor(const MemberStatus& member) const;
  // With an empty `job_id`, the jobs that have not ended and the last 100 that have.
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id, double now);

 private:
  void OnLoss(const MemberStatus& member, const std::string& reason);
  void StartJobs(double now);

  uint64_t view_;
  OnChange on_change_;
  Roster roster_;
  std::optional<double> last_tick_;
  // Oldest first. Jobs that have ended leave open_ at the next tick.
  std::deque<JobRun> jobs_;
  std::list<JobRun*> open_;
};

}  // namespace tandem
