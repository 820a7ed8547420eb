#include "server/coordinator/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/sync/plan.h"
#include "server/coordinator/wiring.h"

namespace tandem {
namespace {

// Workers that are started together should start a job together, which spares them a snapshot.
constexpr double kGatherSeconds = 2;
constexpr double kLongestTick = 0.5;

}  // namespace

Scheduler::Scheduler(Term term, JobRun::OnChange on_change)
    : term_(term), view_(term_.NextNumber()), on_change_(std::move(on_change)), roster_(&term_) {}

Entries Scheduler::WorkersUp() const {
  Entries workers = roster_.Members();
  std::erase_if(workers, [](const Roster::Entry* entry) {
    return entry->member.role() != MemberStatus::WORKER;
  });
  return workers;
}

absl::Status Scheduler::CheckWorkers(const Job& job) const {
  const Entries up = WorkersUp();
  Entries suited;
  std::string lack;
  for (const Roster::Entry* worker : up) {
    const std::string own = WhatItLacks(job, worker->member);
    if (own.empty()) suited.push_back(worker);
    if (lack.empty()) lack = own;
  }
  const int needed = job.plan().has_bcube() ? job.workers() : MinWorkers(job);
  if (std::ssize(up) >= needed && std::ssize(suited) < needed) {
    return Invalid(lack, ". This plan needs ", needed, " workers that have one, and there are ",
                   suited.size(), "; add it to their configs, or use plan { servers {} }");
  }
  if (!job.plan().has_bcube() || std::ssize(suited) < needed) return absl::OkStatus();
  return FindCube(job, suited).status();
}

void Scheduler::Add(JobRecord record) {
  JobRun& run = jobs_.emplace_back(std::move(record), &term_, &roster_,
                                   [this](const JobRun& changed, bool durable) {
                                     ++view_;
                                     on_change_(changed, durable);
                                   });
  if (!HasEnded(run.record().status())) open_.push_back(&run);
}

absl::StatusOr<JobRun*> Scheduler::Find(const std::string& id) {
  for (JobRun& run : std::views::reverse(jobs_)) {
    if (run.record().status().id() == id) return &run;
  }
  return absl::NotFoundError(absl::StrCat("there is no job \"", absl::CEscape(id.substr(0, 100)),
                                          "\"; `tandem status` lists the jobs"));
}

absl::Status Scheduler::Resume(const std::string& id, const Job& job) {
  ASSIGN_OR_RETURN(JobRun * run, Find(id));
  RETURN_IF_ERROR(CheckWorkers(job));
  RETURN_IF_ERROR(run->Resume(job));
  std::erase(open_, run);
  open_.push_back(run);
  return absl::OkStatus();
}

void Scheduler::SetTime(double now) {
  const double gap = now - std::exchange(term_.now, now);
  if (gap > kLongestTick) roster_.Forgive(gap);
}

absl::Status Scheduler::OnReport(const MemberReport& report, double now) {
  SetTime(now);
  ASSIGN_OR_RETURN(const bool current, roster_.Hear(report));
  if (!current) return absl::OkStatus();
  for (const TaskReport& task : report.tasks()) {
    if (const absl::StatusOr<JobRun*> run = Find(task.job_id()); run.ok()) {
      (*run)->OnReport({report.member().role(), report.member().name()}, task);
    }
  }
  for (JobRun* run : open_) {
    if (std::ranges::count(report.tasks(), run->id(), &TaskReport::job_id) == 0)
      run->OnAbsent({report.member().role(), report.member().name()}, report.incarnation());
  }
  // A report with no news waits for the next tick, so that many members cost no more than few.
  if (!report.hold() || report.view() != view_) Review();
  return absl::OkStatus();
}

void Scheduler::Tick(double now) {
  SetTime(now);
  roster_.ForgetTheLongSilent();
  std::erase_if(open_, [](const JobRun* run) { return HasEnded(run->record().status()); });
  std::erase_if(startable_since_, [](const auto& entry) { return !entry.first->queued(); });
  Review();
}

Idle Scheduler::FindIdle() const {
  std::set<std::string> taken;
  for (const JobRun* run : open_) {
    for (const Plan::Worker& worker : run->plan().workers()) taken.insert(worker.name());
  }
  Idle idle;
  for (const Roster::Entry* entry : roster_.Members()) {
    if (entry->member.role() == MemberStatus::SHARD) {
      idle.shards.push_back(entry);
    } else if (entry->member.role() == MemberStatus::RELAY) {
      idle.relays.push_back(entry);
    } else if (!entry->busy && !taken.contains(entry->member.name())) {
      idle.workers.push_back(entry);
    }
  }
  return idle;
}

// A free worker first fills a gap in a running job, then starts a queued one, then enlarges one.
void Scheduler::Review() {
  Idle idle = FindIdle();
  for (JobRun* run : open_) run->Review(idle);
  idle = FindIdle();
  for (JobRun* run : open_) run->Recruit(idle, run->job().workers());
  StartJobs(idle);
  for (JobRun* run : open_) run->Recruit(idle, MaxWorkers(run->job()));
}

// Jobs start in the order of their submission, so a large one is not starved. Only a job that is
// too large for the whole cluster lets later ones pass.
void Scheduler::StartJobs(Idle& idle) {
  const Entries up = WorkersUp();
  bool blocked = false;
  for (JobRun* run : open_) {
    if (!run->queued()) continue;
    const auto admits = [run](const Roster::Entry* entry) { return run->Admits(*entry); };
    const int64_t shards = std::ranges::count_if(idle.shards, admits);
    const int64_t workers = std::ranges::count_if(idle.workers, admits);
    if (shards < run->FewestShards()) {
      run->SetWaitingFor(absl::StrCat("shards: ", shards, " of ", run->FewestShards(), " are up"));
    } else if (workers < run->WorkersToStart()) {
      const auto suits = [run](const Roster::Entry* entry) {
        return run->WhatItLacks(*entry).empty();
      };
      const auto unsuited = std::ranges::find_if_not(up, suits);
      run->SetWaitingFor(
          absl::StrCat("workers: ", workers, " of ", run->WorkersToStart(), " are free",
                       unsuited == up.end() ? "" : "; " + run->WhatItLacks(**unsuited)));
      blocked = blocked || std::ranges::count_if(up, suits) >= run->WorkersToStart();
    } else if (run->NeedsCube() && !FindCube(run->job(), idle.workers).ok() &&
               FindCube(run->job(), up).ok()) {
      run->SetWaitingFor("the workers of a whole cube to be free");
      blocked = true;
    } else if (blocked) {
      run->SetWaitingFor("an earlier job to start");
    } else if (workers < run->job().workers() &&
               term_.now - startable_since_.try_emplace(run, term_.now).first->second <
                   kGatherSeconds) {
      run->SetWaitingFor(
          absl::StrCat("workers: ", workers, " of ", run->job().workers(), " are free"));
      blocked = true;
    } else {
      run->Start(idle);
    }
  }
}

Orders Scheduler::OrdersFor(const MemberReport& report) const {
  Orders orders;
  for (const JobRun* run : open_) {
    if (std::optional<Assignment> assignment = run->AssignmentFor(
            {report.member().role(), report.member().name()}, report.incarnation())) {
      *orders.add_assignments() = *std::move(assignment);
    }
  }
  return orders;
}

absl::StatusOr<ClusterStatus> Scheduler::Status(const std::string& job_id) {
  ClusterStatus status;
  status.set_epoch(term_.epoch);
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
  for (const Roster::Entry* entry : roster_.Members(Roster::Fate::kOverdue)) {
    MemberStatus& member = *status.add_members() = entry->member;
    member.set_seconds_since_heard(term_.now - entry->heard);
    for (const JobRun* run : open_) {
      if (run->Needs({member.role(), member.name()})) member.add_jobs(run->id());
    }
  }
  return status;
}

}  // namespace tandem
