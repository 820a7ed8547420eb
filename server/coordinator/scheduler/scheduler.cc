#include "server/coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "server/coordinator/cluster/budget.h"
#include "server/coordinator/guests/guest_workers.h"
#include "server/coordinator/job/assignment.h"
#include "server/coordinator/job/daemon_workers.h"
#include "server/coordinator/job/planned_stop.h"
#include "server/coordinator/job/stages.h"
#include "server/coordinator/table/table_checks.h"

namespace tandem {
namespace {

// Workers that are started together should start a job together, which spares them a snapshot.
constexpr double kGatherSeconds = 2;
// How long a stopping coordinator stays for its members to hear that their jobs have stopped.
constexpr double kLastOrdersSeconds = 1.5;
constexpr double kLongestTick = 0.5;
constexpr size_t kMostRecentJobs = 100;
constexpr size_t kMostTraces = 20;

// As CheckRoom, with the job's table.
absl::Status CheckShards(const Job& job, int64_t parameters, const Entries& shards,
                         const std::map<std::string, int64_t>& reserved) {
  RETURN_IF_ERROR(CheckTableLimit(job, shards));
  return CheckRoom(job, parameters, shards, reserved);
}

}  // namespace

Scheduler::Scheduler(Term term, JobRun::OnChange on_change)
    : term_(term), view_(term_.NextNumber()), on_change_(std::move(on_change)), registry_(&term_) {}

Entries Scheduler::WorkersUp() const {
  Entries workers = registry_.Members();
  std::erase_if(workers, [](const MemberRegistry::Entry* entry) {
    return entry->member.role() != MemberStatus::WORKER ||
           !DaemonWorkers().MayServe(entry->member, "");
  });
  return workers;
}

absl::Status Scheduler::CheckMembers(const Job& job, int64_t parameters) const {
  Entries shards = FindIdle().shards;
  SortByRoom(shards, {});
  const int wanted = ShardsWanted(job);
  if (!WorkersOwn(job) && std::ssize(shards) >= wanted) {
    if (wanted > 0) shards.resize(wanted);
    RETURN_IF_ERROR(
        CheckShards(job, std::max(parameters, LeastParameters(job.model())), shards, {}));
  }
  return CheckWorkers(job);
}

std::shared_ptr<JobRun> Scheduler::FindByName(const std::string& name) {
  for (const auto& [id, run] : std::views::reverse(jobs_)) {
    if (run->rules().found_by_name && run->job().name() == name) return run;
  }
  return nullptr;
}

bool Scheduler::HasWorkersUp(const JobRun& run) const {
  return std::ranges::any_of(registry_.Members(), [&](const MemberRegistry::Entry* entry) {
    return entry->member.role() == MemberStatus::WORKER &&
           run.worker_kind().MayServe(entry->member, run.id());
  });
}

void Scheduler::EndJobsWithoutWorkers() {
  for (JobRun* run : open_) {
    const std::optional<double> patience = run->rules().max_seconds_without_workers;
    if (!patience.has_value()) continue;
    double& attended = attended_at_.try_emplace(run, term_.now).first->second;
    if (HasWorkersUp(*run)) attended = term_.now;
    if (term_.now - attended > *patience)
      run->Fail(absl::StrCat("it has had no worker for ", *patience, " s"));
  }
  std::erase_if(attended_at_,
                [](const auto& entry) { return HasEnded(entry.first->record().status()); });
}

std::map<std::string, int64_t> Scheduler::Reserved(const JobRun* except) const {
  std::map<std::string, int64_t> reserved;
  for (const JobRun* run : open_) {
    if (run == except) continue;
    for (const Plan::Owner& owner : run->plan().owners())
      reserved[owner.name()] +=
          ShardBytes(run->job(), run->parameters(), run->plan().owners_size());
  }
  return reserved;
}

// The model's size has just become known, and no shard has heard of the plan yet.
void Scheduler::ReviewRoom(JobRun& run, const Idle& idle) {
  Entries shards = idle.shards;
  std::erase_if(shards, [&](const MemberRegistry::Entry* shard) {
    return !run.Needs({MemberStatus::SHARD, shard->member.name()});
  });
  const absl::Status room = CheckShards(run.job(), run.parameters(), shards, Reserved(&run));
  // One that has fitted before may only have lost a shard for a while.
  if (absl::IsInvalidArgument(room) && !run.record().has_trained()) {
    run.Fail(std::string(room.message()), /*bad_input=*/true);
  } else if (!room.ok()) {
    run.Note("its shards have no room for it yet");
    run.ReturnToQueue();
  }
}

absl::Status Scheduler::CheckWorkers(const Job& job) const {
  const Entries up = WorkersUp();
  Entries suited;
  std::string lack;
  for (const MemberRegistry::Entry* worker : up) {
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
  const WorkerKind& workers = WorkerKindOf(record.job());
  const auto run = std::make_shared<JobRun>(std::move(record), &workers, &term_, &registry_,
                                            [this](const JobRun& changed, bool durable) {
                                              ++view_;
                                              on_change_(changed, durable);
                                            });
  if (!jobs_.emplace(run->id(), run).second) return;
  HasEnded(run->record().status()) ? KeepAsRecent(run->id()) : open_.push_back(run.get());
}

void Scheduler::KeepAsRecent(const std::string& id) {
  recent_.push_front(jobs_.at(id));
  if (recent_.size() > kMostTraces) recent_[kMostTraces]->traces().clear();
  if (recent_.size() > kMostRecentJobs) recent_.pop_back();
}

void Scheduler::ForgetEndedJobs(absl::FunctionRef<bool(const std::string& id)> is_stored) {
  std::vector<std::string> forgotten;
  int ended = 0;
  for (const auto& [id, run] : std::views::reverse(jobs_)) {
    if (HasEnded(run->record().status()) && ++ended > kListedEndedJobs && run.use_count() == 1 &&
        std::ranges::count(open_, run.get()) == 0 && is_stored(id))
      forgotten.push_back(id);
  }
  for (const std::string& id : forgotten) jobs_.erase(id);
}

absl::StatusOr<std::shared_ptr<JobRun>> Scheduler::Find(const std::string& id) {
  if (const auto found = jobs_.find(id); found != jobs_.end()) return found->second;
  return absl::NotFoundError(absl::StrCat("there is no job \"", absl::CEscape(id.substr(0, 100)),
                                          "\"; `tandem status` lists the jobs' ids"));
}

absl::Status Scheduler::Resume(const std::string& id, const Job& job) {
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, Find(id));
  RETURN_IF_ERROR(CheckMembers(job));
  RETURN_IF_ERROR(run->Resume(job));
  std::erase(open_, run.get());
  open_.push_back(run.get());
  return absl::OkStatus();
}

void Scheduler::SetTime(double now) {
  const double gap = now - std::exchange(term_.now, now);
  if (gap > kLongestTick) registry_.Forgive(gap);
}

absl::Status Scheduler::OnReport(const MemberReport& report, double now) {
  SetTime(now);
  ASSIGN_OR_RETURN(const bool current, registry_.Hear(report));
  if (!current) return absl::OkStatus();
  for (const TaskReport& task : report.tasks()) {
    if (const auto run = Find(task.job_id()); run.ok()) {
      (*run)->OnReport({report.member().role(), report.member().name()}, task);
    }
  }
  for (JobRun* run : open_) {
    if (std::ranges::count(report.tasks(), run->id(), &TaskReport::job_id) == 0)
      run->OnAbsent({report.member().role(), report.member().name()}, report.incarnation());
  }
  // A report with no news waits for the next tick, so that many members cost no more than few.
  if (!report.hold() || report.view() != view_ || report.stopping()) Review();
  return absl::OkStatus();
}

bool Scheduler::Expel(const MemberKey& member, uint64_t incarnation, const std::string& why) {
  if (!registry_.MarkStopped(member, incarnation)) return false;
  for (JobRun* run : open_) {
    const std::optional<int> rank = run->state().members.RankOf(member);
    if (!rank.has_value()) continue;
    run->NoteFault(absl::StrCat(Describe(member), " ", why));
    if (member.first != MemberStatus::SHARD) continue;
    // A job's last shard stays in the plan until another comes, and must get no more updates.
    run->state().attempt.mutable_plan()->mutable_owners(*rank)->clear_addresses();
    if (run->state().stage >= Stage::kShardsPrepare) run->NextGeneration();
  }
  return true;
}

void Scheduler::Tick(double now) {
  SetTime(now);
  registry_.ForgetTheLongSilent();
  EndJobsWithoutWorkers();
  std::erase_if(open_, [this](JobRun* run) {
    if (HasEnded(run->record().status())) KeepAsRecent(run->id());
    return HasEnded(run->record().status());
  });
  std::erase_if(startable_since_, [](const auto& entry) { return !entry.first->queued(); });
  Review();
}

Idle Scheduler::FindIdle() const {
  std::set<std::string> taken;
  for (const JobRun* run : open_) {
    for (const Plan::Worker& worker : run->plan().workers()) taken.insert(worker.name());
  }
  Idle idle;
  for (const MemberRegistry::Entry* entry : registry_.Members()) {
    if (entry->stopping_since.has_value()) continue;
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

// A table that is running takes on any further shard, and its limit holds on each.
Idle Scheduler::WithRoomFor(const JobRun& run, Idle idle) const {
  if (run.plan().ranges().empty()) return idle;
  const std::map<std::string, int64_t> reserved = Reserved(&run);
  std::erase_if(idle.shards, [&](const MemberRegistry::Entry* shard) {
    return !CheckShards(run.job(), run.parameters(), {shard}, reserved).ok();
  });
  return idle;
}

// A free worker first fills a gap in a running job, then starts a queued one, then enlarges one.
void Scheduler::Review() {
  Idle idle = FindIdle();
  for (JobRun* run : open_) {
    const Stage before = run->state().stage;
    ReviewFullTable(*run);
    ReviewJob(*run, WithRoomFor(*run, idle));
    if (before != Stage::kShardsPrepare && run->state().stage == Stage::kShardsPrepare)
      ReviewRoom(*run, idle);
  }
  if (term_.stopping) return;
  idle = FindIdle();
  for (JobRun* run : open_) Recruit(*run, idle, run->job().workers());
  StartJobs(idle);
  for (JobRun* run : open_) Recruit(*run, idle, MaxWorkers(run->job()));
}

bool Scheduler::IsGathering(const JobRun& run, int64_t workers, int64_t shards) {
  const bool lacks_workers = workers < WorkersToGather(run);
  if (!lacks_workers && shards >= run.record().stopped_shards()) return false;
  const bool resumes = lacks_workers && run.record().status().has_checkpoint_round();
  return term_.now - startable_since_.try_emplace(&run, term_.now).first->second <
         (resumes ? run.rules().resume_gather_seconds : kGatherSeconds);
}

// Jobs start in the order of their submission, so a large one is not starved. Only a job that is
// too large for the whole cluster lets later ones pass.
void Scheduler::StartJobs(Idle& idle) {
  const Entries up = WorkersUp();
  bool blocked = false;
  for (JobRun* run : open_) {
    if (!run->queued()) continue;
    const std::map<std::string, int64_t> reserved = Reserved(run);
    SortByRoom(idle.shards, reserved);
    const auto admits = [run](const MemberRegistry::Entry* entry) { return Admits(*run, *entry); };
    const int64_t shards = std::ranges::count_if(idle.shards, admits);
    const int64_t workers = std::ranges::count_if(idle.workers, admits);
    const bool queues = run->rules().queues;
    const auto wait_for = [run](const auto&... what) {
      run->record().mutable_status()->set_waiting_for(absl::StrCat(what...));
    };
    const auto lack_of = [run](const MemberRegistry::Entry* worker) {
      return WhatItLacks(run->job(), worker->member, NeedsCube(*run));
    };
    if (shards < FewestShards(*run)) {
      wait_for("shards: ", shards, " of ", FewestShards(*run), " are up");
    } else if (!queues && workers < WorkersToStart(*run)) {
      wait_for("workers: ", workers, " of ", WorkersToStart(*run), " have come");
    } else if (workers < WorkersToStart(*run)) {
      const auto suits = [&](const MemberRegistry::Entry* entry) { return lack_of(entry).empty(); };
      const auto unsuited = std::ranges::find_if_not(up, suits);
      wait_for("workers: ", workers, " of ", WorkersToStart(*run), " are free",
               unsuited == up.end() ? "" : "; " + lack_of(*unsuited));
      blocked = blocked || std::ranges::count_if(up, suits) >= WorkersToStart(*run);
    } else if (NeedsCube(*run) && !FindCube(run->job(), idle.workers).ok() &&
               FindCube(run->job(), up).ok()) {
      wait_for("the workers of a whole cube to be free");
      blocked = true;
    } else if (blocked && queues) {
      wait_for("an earlier job to start");
    } else if (IsGathering(*run, workers, shards)) {
      wait_for("workers: ", workers, " of ", WorkersToGather(*run), " are free");
      blocked = blocked || queues;
    } else if (const absl::Status room =
                   CheckShards(run->job(), run->parameters(), ShardsAmong(*run, idle), reserved);
               room.ok()) {
      StartAttempt(*run, idle);
    } else if (absl::IsInvalidArgument(room)) {
      wait_for("more shards: ", room.message());
    } else {
      wait_for(room.message());
      blocked = true;
    }
  }
}

Orders Scheduler::OrdersFor(const MemberReport& report) const {
  Orders orders;
  for (const JobRun* run : open_) {
    if (std::optional<Assignment> assignment = AssignmentFor(
            *run, {report.member().role(), report.member().name()}, report.incarnation())) {
      *orders.add_assignments() = *std::move(assignment);
    }
  }
  return orders;
}

void Scheduler::AddNewsOfStop(const MemberReport& report, Orders& orders) {
  const MemberKey member(report.member().role(), report.member().name());
  if (!report.stopping()) return;
  for (const JobRun* run : open_) {
    if (const std::optional<std::string> awaited =
            BeforeMemberStops(*run, member, report.incarnation()))
      return orders.set_waiting_for(absl::StrCat("job ", run->id(), ", ", *awaited));
  }
  orders.set_may_leave(true);
}

std::optional<std::string> Scheduler::Stop(double now) {
  if (!std::exchange(term_.stopping, true)) Tick(now);
  for (const JobRun* run : open_) {
    if (const std::optional<std::string> awaited = BeforeCoordinatorStops(*run)) {
      halting_at_ = now;
      return absl::StrCat("job ", run->id(), ", ", *awaited);
    }
  }
  if (now - halting_at_ < kLastOrdersSeconds &&
      std::ranges::any_of(registry_.Members(), &MemberRegistry::Entry::busy))
    return "";
  return std::nullopt;
}

absl::StatusOr<ClusterStatus> Scheduler::Status(const std::string& job_id) {
  ClusterStatus status;
  status.set_epoch(term_.epoch);
  if (job_id.empty()) {
    int ended = 0;
    for (const auto& [id, run] : std::views::reverse(jobs_)) {
      if (!HasEnded(run->record().status()) || ++ended <= kListedEndedJobs)
        *status.add_jobs() = run->Status();
    }
    std::reverse(status.mutable_jobs()->pointer_begin(), status.mutable_jobs()->pointer_end());
  } else {
    ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, Find(job_id));
    *status.add_jobs() = run->Status();
  }
  std::map<std::string, int64_t> reserved = Reserved(nullptr);
  for (const MemberRegistry::Entry* entry : registry_.Members(MemberRegistry::Fate::kOverdue)) {
    MemberStatus& member = *status.add_members() = entry->member;
    member.set_seconds_since_heard(term_.now - entry->heard);
    if (member.role() == MemberStatus::SHARD)
      member.set_memory_reserved_bytes(reserved[member.name()]);
    for (const JobRun* run : open_) {
      if (run->Needs({member.role(), member.name()})) member.add_jobs(run->id());
    }
  }
  return status;
}

}  // namespace tandem
