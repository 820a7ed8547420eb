#include "server/coordinator/scheduler.h"

#include <algorithm>
#include <ranges>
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
  StartJobs();
  return absl::OkStatus();
}

void Scheduler::OnLoss(const MemberStatus& member, const std::string& reason) {
  for (JobRun* run : open_) {
    if (run->RankOf(member).has_value()) run->Fail(absl::StrCat(Describe(member), " ", reason));
  }
}

void Scheduler::Tick(double now) {
  roster_.Expire(now);
  std::erase_if(open_, [](const JobRun* run) { return HasEnded(run->record().status()); });
  StartJobs();
}

// Jobs start in the order of their submission, so a large one is not starved. Only a job that is
// too large for the whole cluster lets later ones pass.
void Scheduler::StartJobs() {
  bool blocked = false;
  for (JobRun* run : open_) {
    if (!run->queued()) continue;
    const int workers_needed = run->job().workers();
    const int shards_asked = run->job().plan().servers().shards();
    Plan members;
    int workers_up = 0;
    for (const auto& [key, entry] : roster_.entries()) {
      if (entry.member.role() == MemberStatus::SHARD) {
        if (shards_asked > 0 && members.owners_size() == shards_asked) continue;
        Plan::Owner& owner = *members.add_owners();
        owner.set_name(entry.member.name());
        *owner.mutable_addresses() = entry.member.addresses();
        continue;
      }
      ++workers_up;
      const auto has_it = [&](const JobRun* other) {
        return other->RankOf(entry.member).has_value();
      };
      if (members.workers_size() < workers_needed && !entry.busy &&
          std::ranges::none_of(open_, has_it)) {
        Plan::Worker& worker = *members.add_workers();
        worker.set_name(entry.member.name());
        worker.set_incarnation(entry.incarnation);
      }
    }

    const int shards_needed = std::max(shards_asked, 1);
    if (members.owners_size() < shards_needed) {
      run->SetWaitingFor(
          absl::StrCat("shards: ", members.owners_size(), " of ", shards_needed, " are up"));
    } else if (members.workers_size() < workers_needed) {
      run->SetWaitingFor(
          absl::StrCat("workers: ", members.workers_size(), " of ", workers_needed, " are free"));
      blocked = blocked || workers_up >= workers_needed;
    } else if (blocked) {
      run->SetWaitingFor("an earlier job to start");
    } else {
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
