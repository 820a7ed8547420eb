// A JobRun's members as they come and go.

#include <algorithm>
#include <cmath>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "server/coordinator/job/findings.h"
#include "server/coordinator/job/guests.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {
namespace {

using absl::StrCat;
using Cause = MemberFailure::Cause;

// A job that gets no checkpoint between this many restarts is probably what kills its members.
constexpr int kMostRestarts = 20;
// How long a member that was cut off from its peers is left out, the first time.
constexpr double kCutOffSeconds = 30;

}  // namespace

int JobRun::FewestWorkers() const {
  if (job().data().partitioned()) return job().workers();
  // A ring or a cube gives way to the direct plan, which has room for any number. Guests come and
  // go.
  const PlanConfig& config = job().plan();
  if ((config.has_ring() || config.has_bcube() || HasGuests(job())) && !config.sharded() &&
      !job().has_min_workers() && record_.has_trained()) {
    if (queued() && record_.stopped_workers() > 0)
      return std::min(record_.stopped_workers(), job().workers());
    if (!queued() || record_.restarts() > 0) return 1;
  }
  return std::max(MinWorkers(job()) - record_.failed_workers_size(), 1);
}

int JobRun::FewestShards() const {
  if (WorkersOwn(job())) return 0;
  // Fewer shards may not have room for a table.
  if (record_.table_shards() > 0) return record_.table_shards();
  const bool again = record_.restarts() > 0 || record_.stopped_shards() > 0;
  return again && !HasTable(job().model()) ? 1 : std::max(ShardsWanted(job()), 1);
}

bool JobRun::Admits(const MemberRegistry::Entry& member) const {
  if (std::ranges::count(record_.failed_workers(), member.incarnation) > 0 ||
      !WhatItLacks(member).empty() || !MayServe(member.member, id(), job()))
    return false;
  const auto ban = bans_.find({member.member.role(), member.member.name()});
  return ban == bans_.end() || ban->second.incarnation != member.incarnation ||
         term_->now >= ban->second.until;
}

Entries JobRun::ShardsAmong(const Idle& idle) const {
  Entries shards = idle.shards;
  std::erase_if(shards, [this](const MemberRegistry::Entry* shard) {
    return WorkersOwn(job()) || !Admits(*shard);
  });
  if (const size_t wanted = ShardsWanted(job()); wanted > 0)
    shards.resize(std::min(wanted, shards.size()));
  return shards;
}

void JobRun::Start(Idle& idle) {
  for (const MemberRegistry::Entry* shard : ShardsAmong(idle))
    *attempt_.mutable_plan()->add_owners() = JobMembers::OwnerFrom(*shard, term_->NextNumber());
  std::vector<const MemberRegistry::Entry*> workers = idle.workers;
  std::erase_if(workers, [this](const MemberRegistry::Entry* worker) { return !Admits(*worker); });
  if (HasGuests(job())) OrderGuests(workers);
  if (const absl::Status chosen = ChooseShape(workers); !chosen.ok())
    return Fail(std::string(chosen.message()), /*bad_input=*/true);
  for (const MemberRegistry::Entry* worker : workers) {
    members_.AddWorker(*worker, Plan::Worker::HOLDER, term_->NextNumber());
    std::erase(idle.workers, worker);
  }
  record_.mutable_status()->set_state(JobStatus::RUNNING);
  record_changed_ = true;
  search_ = term_->NextNumber();
  if (!record_.has_trained()) OnSearched(search_, std::nullopt, {});
  Announce();
}

void JobRun::Requeue(const std::string& reason) {
  if (record_.has_ending()) {
    NoteFault(reason);
    return EndAsRecorded();
  }
  record_.set_restarts(record_.restarts() + 1);
  if (record_.restarts() > kMostRestarts) {
    return Fail(StrCat(reason, ", and the job has restarted ", kMostRestarts,
                       " times with no checkpoint between"));
  }
  if (plan().layout().has_table()) record_.set_table_shards(plan().owners_size());
  NoteFault(reason + "; the job starts again");
  ReturnToQueue();
}

void JobRun::AwaitRoom() {
  Note("its shards have no room for it yet");
  ReturnToQueue();
}

void JobRun::ReturnToQueue() {
  EndAttempt();
  JobStatus& status = *record_.mutable_status();
  status.set_state(JobStatus::QUEUED);
  status.clear_workers();
  status.clear_shards();
  status.clear_relays();
  Announce();
}

void JobRun::SetAside(const MemberFailure& failure) {
  if (failure.cause != Cause::kError && failure.cause != Cause::kCutOff) return;
  Ban& ban = bans_[failure.member];
  const double again = ban.incarnation == failure.incarnation ? 2 * ban.seconds : 0;
  const double seconds =
      failure.cause == Cause::kError ? INFINITY : std::max(kCutOffSeconds, again);
  ban = {failure.incarnation, term_->now + seconds, seconds, failure.reason, failure.bad_input};
}

void JobRun::ReviewMembers(const Idle& idle) {
  const auto admits = [this](const MemberRegistry::Entry* entry) { return Admits(*entry); };
  std::vector<MemberFailure> failures =
      DetectFailures(plan(), members_, *registry_, term_->member_timeout,
                     std::ranges::count_if(idle.shards, admits) > 1);
  const auto is_relay = [](const MemberFailure& failure) {
    return failure.member.first == MemberStatus::RELAY;
  };
  std::vector<MemberFailure> relays;
  std::ranges::copy_if(failures, std::back_inserter(relays), is_relay);
  std::erase_if(failures, is_relay);
  if (stage_ < Stage::kTraining) {
    ReviewRelays(relays, idle);
    if (!failures.empty()) ReviewPreparation(failures, idle);
    return;
  }
  for (const MemberFailure& failure : failures) {
    // An owner fails over the job's own numbers, and a link that has never worked is a wrong
    // address.
    const bool owner = failure.member.first == MemberStatus::SHARD ||
                       members_.WorkerReport(failure.rank).failed_as_owner();
    if ((failure.cause == Cause::kError && owner) ||
        (failure.cause == Cause::kCutOff && !has_advanced_ &&
         !record_.status().has_resumed_from_round())) {
      return Fail(failure.reason, failure.bad_input);
    }
  }
  held_up_by_.clear();
  if (job().plan().sharded()) return ReviewShardedMembers(failures);
  ReviewLinks(failures);
  const std::vector<int> before = RanksTakingPart(plan());
  ReviewNewcomers();
  for (const MemberFailure& failure : failures) {
    if (failure.member.first != MemberStatus::WORKER || !Needs(failure.member)) continue;
    GiveUpWorker(failure, members_.workers() > 1 || std::ranges::any_of(idle.workers, admits));
    if (!running()) return;
  }
  // A job that is stopping needs one more round, with whichever workers it has.
  const bool paused =
      !halting() && (std::ssize(RanksTakingPart(plan())) < FewestWorkers() || LacksPart(attempt_));
  if (RanksTakingPart(plan()) != before || paused != plan().paused()) {
    attempt_.mutable_plan()->set_paused(paused);
    if (HasHops(plan())) FallBack(failures.empty() ? "a worker has joined" : failures[0].reason);
    NextGeneration();
  }
  ReviewRelays(relays, idle);
  plan().layout().has_table() ? ReviewTableShards(failures) : ReviewShards(failures, idle);
}

// A worker may fail where others do not, as when its GPU is too small or lacks a library. They go
// on without it, unless the job needs every worker's data or memory.
void JobRun::ReviewPreparation(const std::vector<MemberFailure>& failures, const Idle& idle) {
  const auto failed = [](const MemberFailure& failure) { return failure.cause == Cause::kError; };
  if (!failed(failures[0])) return Requeue(failures[0].reason);
  const bool none_left =
      std::ranges::count_if(failures, failed) >= members_.workers() &&
      std::ranges::none_of(idle.workers, [this](const auto* worker) { return Admits(*worker); });
  const bool needs_all = job().data().partitioned() || job().plan().sharded() || HasGuests(job());
  for (const MemberFailure& failure : failures | std::views::filter(failed)) {
    if (none_left || needs_all || failure.bad_input || failure.member.first != MemberStatus::WORKER)
      return Fail(failure.reason, failure.bad_input);
    SetAside(failure);
    record_.add_failed_workers(failure.incarnation);
    record_.mutable_status()->set_warning("set aside " + failure.reason);
    record_.clear_warning_kind();
  }
  // Fewer workers are left each time, so these restarts need no limit.
  record_.set_restarts(std::min(record_.restarts(), kMostRestarts - 1));
  Requeue(record_.status().warning());
}

void JobRun::GiveUpWorker(const MemberFailure& failure, bool replaceable) {
  const Plan::Worker& worker = plan().workers(failure.rank);
  const bool took_part = TakesPart(worker);
  if (worker.standing() == Plan::Worker::HOLDER && members_.Count(Plan::Worker::HOLDER) == 1) {
    if (failure.cause == Cause::kError) return Fail(failure.reason, failure.bad_input);
    if (failure.cause == Cause::kEnded || (failure.cause == Cause::kVanished && replaceable)) {
      return Requeue(failure.reason + ", and no other worker has the model");
    }
    held_up_by_ = StrCat("the only worker that has the model: ", failure.reason);
    return;
  }
  JobStatus& status = *record_.mutable_status();
  const JobStatus now = Status();
  status.set_rounds(now.rounds());
  status.set_examples(now.examples());
  const WorkerStatus& last = members_.WorkerReport(failure.rank).worker();
  status.set_bytes_pushed(status.bytes_pushed() + last.bytes_pushed());
  status.set_bytes_pulled(status.bytes_pulled() + last.bytes_pulled());
  SetAside(failure);
  const bool failed = failure.cause == Cause::kError;
  if (failed && took_part) record_.add_failed_workers(failure.incarnation);
  failed ? Warn("set aside " + failure.reason) : NoteFault(failure.reason);
  const bool stopped = IsStopping(MemberStatus::WORKER, failure.rank);
  const auto has_batches = [this](int rank) {
    return !members_.WorkerReport(rank).out_of_batches();
  };
  const bool had_batches = worker.standing() == Plan::Worker::HOLDER && has_batches(failure.rank);
  members_.RemoveWorker(failure.rank);
  if (stopped && checkpointer_.has_value()) checkpointer_->Request();
  if (failed && took_part && job().data().partitioned()) {
    EndAfterCheckpoint(JobStatus::FAILED,
                       failure.reason + "; no other worker has its part of the data");
  }
  if (had_batches && stage_ == Stage::kTraining &&
      std::ssize(RanksTakingPart(plan())) >= FewestWorkers() &&
      std::ranges::none_of(RanksTakingPart(plan()), has_batches)) {
    EndAfterCheckpoint(
        JobStatus::FAILED,
        failure.reason + "; it had batches left, and the others have ended their loops");
  }
}

void JobRun::ReviewNewcomers() {
  for (int rank = 0; rank < plan().workers_size(); ++rank) {
    const Plan::Worker& worker = plan().workers(rank);
    const TaskReport& report = members_.WorkerReport(rank);
    if (worker.standing() == Plan::Worker::JOINER && report.has_model()) {
      members_.SetStanding(rank, Plan::Worker::HOLDER);
      members_.SetLacksConstants(rank, false);
      Note(StrCat("worker ", worker.name(), " has joined, at round ", report.worker().rounds()));
    }
    if (worker.standing() != Plan::Worker::CANDIDATE || report.phase() != TaskReport::READY ||
        stage_ == Stage::kStoring || halting())
      continue;
    const TaskReport::Findings& findings = report.findings();
    const bool same_digest = findings.data_digest() == attempt_.data_digest();
    std::string mismatch = ModelMismatch(worker.name(), findings.layout(), plan().layout());
    const bool same_data =
        job().data().partitioned()
            ? mismatch.empty() && AdmitPart(rank, findings.data_digest(), attempt_)
            : same_digest;
    if (!HasGuests(job()) && (!mismatch.empty() || !same_data))
      mismatch = StrCat("worker ", worker.name(), ": its data differs from the job's");
    if (mismatch.empty()) {
      members_.SetStanding(rank, Plan::Worker::JOINER);
      members_.SetLacksConstants(rank, HasGuests(job()) && !same_digest);
    } else {
      GiveUpWorker({{MemberStatus::WORKER, worker.name()},
                    rank,
                    worker.incarnation(),
                    Cause::kError,
                    mismatch,
                    /*bad_input=*/true},
                   true);
    }
  }
}

void JobRun::ReviewShards(const std::vector<MemberFailure>& failures, const Idle& idle) {
  std::vector<const MemberFailure*> lost;
  std::vector<Plan::Owner> owners(plan().owners().begin(), plan().owners().end());
  for (const MemberFailure& failure : failures) {
    if (failure.member.first != MemberStatus::SHARD) continue;
    lost.push_back(&failure);
    std::erase_if(owners,
                  [&](const Plan::Owner& owner) { return owner.name() == failure.member.second; });
    SetAside(failure);
  }
  std::vector<std::string> newcomers;
  for (const MemberRegistry::Entry* shard : idle.shards) {
    const std::string& name = shard->member.name();
    if (std::ssize(owners) >= attempt_.shards() ||
        ((stage_ == Stage::kStoring || halting()) && !owners.empty()))
      break;
    if (!Admits(*shard) || std::ranges::find(owners, name, &Plan::Owner::name) != owners.end())
      continue;
    owners.push_back(JobMembers::OwnerFrom(*shard, term_->NextNumber()));
    newcomers.push_back(name);
  }
  if (lost.empty() && newcomers.empty()) return;
  if (owners.empty()) {
    held_up_by_ = "a shard: " + lost[0]->reason;
    return;
  }
  for (const MemberFailure* failure : lost) {
    NoteFault(failure->reason + "; its chunks move");
    if (IsStopping(MemberStatus::SHARD, failure->rank) && checkpointer_.has_value())
      checkpointer_->Request();
  }
  for (const std::string& name : newcomers) Note(StrCat("shard ", name, " has joined"));
  NextGeneration();
  members_.ReplaceOwners(owners);
}

// Rows have no replica, so they cannot move. A shard that is only silent still has its own.
void JobRun::ReviewTableShards(const std::vector<MemberFailure>& failures) {
  for (const MemberFailure& failure : failures) {
    if (failure.member.first != MemberStatus::SHARD) continue;
    if (failure.cause == Cause::kSilent) {
      held_up_by_ = "a shard of its table: " + failure.reason;
      continue;
    }
    SetAside(failure);
    return Requeue(failure.reason + ", and had part of the table");
  }
}

// A relay holds nothing that its workers could not send again, so the job never waits for one.
void JobRun::ReviewRelays(const std::vector<MemberFailure>& failures, const Idle& idle) {
  bool changed = false;
  for (int rank = plan().relays_size() - 1; rank >= 0; --rank) {
    const auto lost = std::ranges::find(failures, rank, &MemberFailure::rank);
    if (lost == failures.end() && !RanksOfRelay(plan(), rank).empty()) continue;
    if (lost != failures.end()) {
      SetAside(*lost);
      NoteFault(lost->reason + "; it is bypassed");
    }
    members_.RemoveRelay(rank);
    changed = true;
  }
  for (const MemberRegistry::Entry* relay : idle.relays) {
    const std::string& site = relay->member.site();
    const auto is_there = [&](const Plan::Worker& worker) {
      return TakesPart(worker) && worker.site() == site;
    };
    if (!job().plan().has_libra() || stage_ == Stage::kStoring || halting() || !Admits(*relay) ||
        std::ranges::none_of(plan().workers(), is_there) ||
        std::ranges::count(plan().relays(), site, &Plan::Owner::site) > 0) {
      continue;
    }
    *attempt_.mutable_plan()->add_relays() = JobMembers::OwnerFrom(*relay, term_->NextNumber());
    Note(StrCat("relay ", relay->member.name(), " serves site ", site));
    changed = true;
  }
  if (changed && stage_ >= Stage::kShardsPrepare) NextGeneration();
}

void JobRun::NextGeneration() {
  attempt_.mutable_plan()->set_generation(term_->NextNumber());
  if (WorkersOwn(plan())) MoveChunksAmongWorkers(*attempt_.mutable_plan());
  if (checkpointer_.has_value()) checkpointer_->Abandon();
  // Chunks of one model must all be of one round, and so from one sender.
  if (open_request_ != 0) open_request_ = term_->NextNumber();
  record_changed_ = true;
}

void JobRun::Recruit(Idle& idle, int workers) {
  if (!running() || stage_ != Stage::kTraining || job().plan().sharded() || halting()) return;
  std::erase_if(idle.workers, [&](const MemberRegistry::Entry* worker) {
    if (members_.workers() >= workers || !Admits(*worker)) return false;
    members_.AddWorker(*worker, Plan::Worker::CANDIDATE, term_->NextNumber());
    record_changed_ = true;
    return true;
  });
  Announce();
}

}  // namespace tandem
