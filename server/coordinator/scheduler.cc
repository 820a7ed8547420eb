#include "server/coordinator/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/status.h"

namespace tandem {

Scheduler::Scheduler(double member_timeout_seconds, uint64_t first_view, OnChange on_change)
    : view_(first_view),
      on_change_(std::move(on_change)),
      roster_(member_timeout_seconds, std::bind_front(&Scheduler::OnLoss, this)) {}

void Scheduler::Add(JobRecord record) {
  JobRun& run = jobs_.emplace_back(std::move(record), [this](const JobRun& changed) {
    ++view_;
    on_change_(changed.record());
  });
  if (run.running()) run.Fail("the coordinator stopped while the job was running");
  if (run.queued()) open_.push_back(&run);
}

absl::StatusOr<JobRun*> Scheduler::Find(const std::string& id) {
  for (JobRun& run : std::views::reverse(jobs_)) {
    if (run.record().status().id() == id) return &run;
  }
  return absl::NotFoundError(absl::StrCat("there is no job \"", absl::CEscape(id.substr(0, 100)),
                                          "\"; `tandem status` lists the jobs"));
}

absl::Status Scheduler::OnReport(const MemberReport& report, double now) {
  ASSIGN_OR_RETURN(const bool current, roster_.Hear(report, now));
  if (!current) return absl::OkStatus();
  for (const TaskReport& task : report.tasks()) {
    if (const absl::StatusOr<JobRun*> run = Find(task.job_id()); run.ok()) {
      (*run)->OnReport(report.member(), task);
    }
  }
  StartJobs(now);
  return absl::OkStatus();
}

void Scheduler::OnLoss(const MemberStatus& member, const std::string& reason) {
  for (JobRun* run : open_) {
    if (run->RankOf(member).has_value()) run->Fail(absl::StrCat(Describe(member), " ", reason));
  }
}

void Scheduler::Tick(double now) {
  if (const double gap = now - last_tick_.value_or(now); gap > 2) roster_.Forgive(gap, now);
  last_tick_ = now;
  roster_.Expire(now);
  std::erase_if(open_, [](const JobRun* run) { return HasEnded(run->record().status()); });
  StartJobs(now);
}

// Jobs start in the order of their submission, so a large one is not starved. Only a job that is
// too large for the whole cluster lets later ones pass.
void Scheduler::StartJobs(double now) {
  std::set<std::string> taken;
  for (const JobRun* run : open_) {
    for (const Plan::Worker& worker : run->plan().workers()) taken.insert(worker.name());
  }
  // The shards that are up and the workers that are free.
  Plan idle;
  int workers_up = 0;
  for (const auto& [key, entry] : roster_.entries()) {
    if (entry.Overdue(now)) continue;
    if (entry.member.role() == MemberStatus::SHARD) {
      Plan::Owner& owner = *idle.add_owners();
      owner.set_name(entry.member.name());
      *owner.mutable_addresses() = entry.member.addresses();
      continue;
    }
    ++workers_up;
    if (entry.busy || taken.contains(entry.member.name())) continue;
    Plan::Worker& worker = *idle.add_workers();
    worker.set_name(entry.member.name());
    worker.set_incarnation(entry.incarnation);
  }

  bool blocked = false;
  for (JobRun* run : open_) {
    if (!run->queued()) continue;
    const int workers = run->job().workers();
    const int asked = run->job().plan().servers().shards();
    const int shards = asked > 0 ? asked : std::max(idle.owners_size(), 1);
    if (idle.owners_size() < shards) {
      run->SetWaitingFor(absl::StrCat("shards: ", idle.owners_size(), " of ", shards, " are up"));
    } else if (idle.workers_size() < workers) {
      run->SetWaitingFor(
          absl::StrCat("workers: ", idle.workers_size(), " of ", workers, " are free"));
      blocked = blocked || workers_up >= workers;
    } else if (blocked) {
      run->SetWaitingFor("an earlier job to start");
    } else {
      Plan members;
      members.mutable_owners()->Add(idle.owners().begin(), idle.owners().begin() + shards);
      members.mutable_workers()->Add(idle.workers().begin(), idle.workers().begin() + workers);
      idle.mutable_workers()->DeleteSubrange(0, workers);
      run->Start(std::move(members));
    }
  }
}

Orders Scheduler::OrdersFor(const MemberStatus& member) const {
  Orders orders;
  orders.set_view(view_);
  for (const JobRun* run : open_) {
    if (std::optional<Assignment> assignment = run->AssignmentFor(member)) {
      *orders.add_assignments() = *std::move(assignment);
    }
  }
  return orders;
}

absl::StatusOr<ClusterStatus> Scheduler::Status(const std::string& job_id, double now) {
  ClusterStatus status;
  if (job_id.empty()) {
    int ended = 0;
    for (const JobRun& run : std::views::reverse(jobs_)) {
      if (!HasEnded(run.record().status()) || ++ended <= 100) *status.add_jobs() = run.Status();
    }
    std::reverse(status.mutable_jobs()->pointer_begin(), status.mutable_jobs()->pointer_end());
  } else {
    ASSIGN_OR_RETURN(const JobRun* run, Find(job_id));
    *status.add_jobs() = run->Status();
  }
  for (const auto& [key, entry] : roster_.entries()) {
    MemberStatus& member = *status.add_members() = entry.member;
    member.set_seconds_since_heard(now - entry.heard);
    for (const JobRun* run : open_) {
      if (run->RankOf(member).has_value()) member.add_jobs(run->record().status().id());
    }
  }
  return status;
}

}  // namespace tandem
