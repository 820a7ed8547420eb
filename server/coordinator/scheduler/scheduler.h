// The coordinator's view of the cluster: its members, its jobs, and who serves which. It does no
// I/O and is told the time. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster/member_registry.h"
#include "server/coordinator/cluster/term.h"
#include "server/coordinator/job/admission.h"

namespace tandem {

class Scheduler {
 public:
  // How many of the jobs that have ended the status lists.
  static constexpr int kListedEndedJobs = 100;

  // `on_change` is called whenever the view has changed, with the job that changed it.
  Scheduler(Term term, JobRun::OnChange on_change);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Refuses a job that enough members are up for, if their addresses, their wiring or their memory
  // will not do. `parameters` are the model's, if they are known.
  absl::Status CheckMembers(const Job& job, int64_t parameters = 0) const;
  // Of the jobs that it holds, the latest that its workers find by this name, or null.
  std::shared_ptr<JobRun> FindByName(const std::string& name);
  bool HasWorkersUp(const JobRun& run) const;
  std::vector<const MemberRegistry::Entry*> Members(
      MemberRegistry::Fate worst = MemberRegistry::Fate::kAlive) const {
    return registry_.Members(worst);
  }
  // Takes a new job, or one from the store.
  void Add(JobRecord record);
  absl::StatusOr<std::shared_ptr<JobRun>> Find(const std::string& id);
  // Drops the ended jobs that `is_stored` and that nobody else has a pointer to, apart from those
  // that the status lists and those that have lately ended or been added.
  void ForgetEndedJobs(absl::FunctionRef<bool(const std::string& id)> is_stored);
  absl::Status Resume(const std::string& id, const Job& job);
  // In the order of the queue. Jobs that have ended leave at the next tick.
  const std::list<JobRun*>& open_jobs() const { return open_; }

  absl::Status OnReport(const MemberReport& report, double now);
  // Gives up a process that has lost its right to serve. `why` follows its name in its jobs' logs.
  // Returns false if it had left already.
  bool Expel(const MemberKey& member, uint64_t incarnation, const std::string& why);
  // Lets jobs go on without lost members, and starts the jobs that can start. It is due several
  // times a second; a longer gap is the coordinator's own pause, and is not held against the
  // members.
  void Tick(double now);

  // Changes whenever any member's orders may have.
  uint64_t view() const { return view_; }
  Orders OrdersFor(const MemberReport& report) const;
  // Due with every answer, whatever the view. Tells a stopping member whether it may go.
  void AddNewsOfStop(const MemberReport& report, Orders& orders);
  // Halts every job at a checkpoint, and starts none. Returns what the coordinator must still wait
  // for, or nothing once it may stop. It is called until then.
  std::optional<std::string> Stop(double now);
  // With an empty `job_id`, the jobs that have not ended and the latest that have.
  absl::StatusOr<ClusterStatus> Status(const std::string& job_id);

 private:
  void SetTime(double now);
  absl::Status CheckWorkers(const Job& job) const;
  // By shard: the bytes that running jobs may take, apart from that one.
  std::map<std::string, int64_t> Reserved(const JobRun* except) const;
  void ReviewRoom(JobRun& run, const Idle& idle);
  void EndJobsWithoutWorkers();
  void KeepAsRecent(const std::string& id);
  void Review();
  Idle FindIdle() const;
  Idle WithRoomFor(const JobRun& run, Idle idle) const;
  // Whether a job that could start with that many is to wait a moment for more.
  bool IsGathering(const JobRun& run, int64_t workers, int64_t shards);
  void StartJobs(Idle& idle);
  std::vector<const MemberRegistry::Entry*> WorkersUp() const;

  Term term_;
  uint64_t view_;
  JobRun::OnChange on_change_;
  MemberRegistry registry_;
  std::map<std::string, std::shared_ptr<JobRun>, SubmittedBefore> jobs_;
  std::list<JobRun*> open_;
  // Since when each queued job could have started with fewer workers than it is meant for.
  std::map<const JobRun*, double> startable_since_;
  // When each open job that can be deserted last had a worker.
  std::map<const JobRun*, double> attended_at_;
  // When a stopping coordinator last waited for a job.
  double halting_at_ = 0;
  // The jobs that have lately ended or been added after their end, newest first.
  std::deque<std::shared_ptr<JobRun>> recent_;
};

}  // namespace tandem
