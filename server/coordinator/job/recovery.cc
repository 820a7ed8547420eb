#include "server/coordinator/job/recovery.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "server/coordinator/job/table_backups.h"

namespace tandem {
namespace {

using Cause = MemberFailure::Cause;

std::vector<MemberFailure> ExtractIf(std::vector<MemberFailure>& failures,
                                     absl::FunctionRef<bool(const MemberFailure&)> matches) {
  std::vector<MemberFailure> extracted;
  std::ranges::copy_if(failures, std::back_inserter(extracted), matches);
  std::erase_if(failures, matches);
  return extracted;
}

// Whether a part of the job's partitioned data is with no worker that takes part.
bool LacksPart(const Attempt& attempt) {
  for (int rank = 0; rank < attempt.part_digests_size(); ++rank) {
    if (attempt.part_digests(rank) != 0 && !TakesPart(attempt.plan().workers(rank))) return true;
  }
  return false;
}

// A worker may fail where others do not, as when its GPU is too small or lacks a library. They go
// on without it, unless the job needs every worker's data or memory.
void ReviewPreparation(JobRun& run, const std::vector<MemberFailure>& failures, const Idle& idle) {
  AttemptState& state = run.state();
  const auto failed = [](const MemberFailure& failure) { return failure.cause == Cause::kError; };
  if (!failed(failures[0])) return run.Requeue(failures[0].reason);
  const bool none_left =
      std::ranges::count_if(failures, failed) >= state.members.workers() &&
      std::ranges::none_of(idle.workers, [&](const auto* worker) { return Admits(run, *worker); });
  const bool needs_all = !run.rules().starts_without_failed_workers ||
                         !run.recovery().CanReplace(MemberStatus::WORKER);
  for (const MemberFailure& failure : failures | std::views::filter(failed)) {
    if (none_left || needs_all || failure.bad_input || failure.member.first != MemberStatus::WORKER)
      return run.Fail(failure.reason, failure.bad_input);
    SetAside(run, failure);
    run.record().add_failed_workers(failure.incarnation);
    run.SetWarning("set aside " + failure.reason);
  }
  // Fewer workers are left each time, so these restarts need no limit.
  run.record().set_restarts(std::min(run.record().restarts(), JobRun::kMostRestarts - 1));
  run.Requeue(std::string(run.record().status().warning()));
}

void GiveUpWorker(JobRun& run, const MemberFailure& failure, bool replaceable) {
  AttemptState& state = run.state();
  const Plan::Worker& worker = run.plan().workers(failure.rank);
  const bool took_part = TakesPart(worker);
  if (worker.standing() == Plan::Worker::HOLDER && state.members.Count(Plan::Worker::HOLDER) == 1) {
    if (failure.cause == Cause::kError) return run.Fail(failure.reason, failure.bad_input);
    if (failure.cause == Cause::kEnded || failure.cause == Cause::kFellBehind ||
        (failure.cause == Cause::kVanished && replaceable)) {
      return run.Requeue(failure.reason + ", and no other worker has the model");
    }
    state.held_up_by = absl::StrCat("the only worker that has the model: ", failure.reason);
    return;
  }
  JobStatus& status = *run.record().mutable_status();
  const JobStatus now = run.Status();
  status.set_rounds(now.rounds());
  status.set_examples(now.examples());
  const WorkerStatus& last = state.members.WorkerReport(failure.rank).worker();
  status.set_bytes_pushed(status.bytes_pushed() + last.bytes_pushed());
  status.set_bytes_pulled(status.bytes_pulled() + last.bytes_pulled());
  SetAside(run, failure);
  const bool failed = failure.cause == Cause::kError;
  if (failed && took_part) run.record().add_failed_workers(failure.incarnation);
  failed ? run.Warn("set aside " + failure.reason) : run.NoteFault(failure.reason);
  const bool stopped = run.IsStopping(MemberStatus::WORKER, failure.rank);
  const auto has_batches = [&](int rank) {
    return !state.members.WorkerReport(rank).out_of_batches();
  };
  const bool had_batches = worker.standing() == Plan::Worker::HOLDER && has_batches(failure.rank);
  state.members.RemoveWorker(failure.rank);
  if (stopped && state.checkpointer.has_value()) state.checkpointer->Request();
  if (failed && took_part && run.job().data().partitioned()) {
    run.EndAfterCheckpoint(JobStatus::FAILED,
                           failure.reason + "; no other worker has its part of the data");
  }
  if (had_batches && state.stage == Stage::kTraining &&
      std::ssize(RanksTakingPart(run.plan())) >= run.FewestWorkers() &&
      std::ranges::none_of(RanksTakingPart(run.plan()), has_batches)) {
    run.EndAfterCheckpoint(
        JobStatus::FAILED,
        failure.reason + "; it had batches left, and the others have ended their loops");
  }
}

// The last rounds wait for every worker, and one behind a slow link could take minutes to catch up.
void AddLaggardsAtEnd(JobRun& run, std::vector<MemberFailure>& failures) {
  constexpr int64_t kHarmlessLag = 4;
  AttemptState& state = run.state();
  const std::vector<int> ranks = RanksTakingPart(run.plan());
  const auto ending = [&](int rank) { return state.members.WorkerReport(rank).ending(); };
  if (!run.rules().ends_without_laggards ||
      (!run.halting() && std::ranges::none_of(ranks, ending))) {
    state.ending_since.reset();
    return;
  }
  state.ending_since = state.ending_since.value_or(run.term().now);
  if (run.term().now - *state.ending_since < run.term().member_timeout) return;
  const auto keeps_up = [&](int rank) {
    return state.members.LagOf(rank) == 0 && state.members.WorkerReport(rank).has_model() &&
           std::ranges::count(failures,
                              MemberKey(MemberStatus::WORKER, run.plan().workers(rank).name()),
                              &MemberFailure::member) == 0;
  };
  if (std::ranges::none_of(ranks, keeps_up)) return;
  for (const int rank : ranks) {
    const Plan::Worker& worker = run.plan().workers(rank);
    const MemberKey member(MemberStatus::WORKER, worker.name());
    const int64_t lag = state.members.LagOf(rank);
    if (lag <= kHarmlessLag || state.members.WorkerReport(rank).phase() == TaskReport::FINISHED)
      continue;
    failures.push_back({member, rank, worker.incarnation(), Cause::kFellBehind,
                        absl::StrCat(Describe(member), " fell behind by ", lag,
                                     " rounds, and the job does not wait for it")});
  }
}

void ReviewNewcomers(JobRun& run) {
  AttemptState& state = run.state();
  for (int rank = 0; rank < run.plan().workers_size(); ++rank) {
    const Plan::Worker& worker = run.plan().workers(rank);
    const TaskReport& report = state.members.WorkerReport(rank);
    if (worker.standing() == Plan::Worker::JOINER && report.has_model()) {
      state.members.SetStanding(rank, Plan::Worker::HOLDER);
      std::map<MemberKey, Exclusions::Ban>& bans = run.exclusions().bans;
      if (const auto ban = bans.find({MemberStatus::WORKER, worker.name()}); ban != bans.end())
        ban->second.fell_behind = false;
      state.attempt.mutable_plan()->mutable_workers(rank)->clear_lacks_constants();
      run.Note(absl::StrCat("worker ", worker.name(), " has joined, at round ",
                            report.worker().rounds()));
    }
    if (worker.standing() != Plan::Worker::CANDIDATE || report.phase() != TaskReport::READY ||
        state.stage == Stage::kStoring || run.halting())
      continue;
    if (const absl::Status admitted = run.worker_kind().AdmitNewcomer(run, rank); admitted.ok()) {
      state.members.SetStanding(rank, Plan::Worker::JOINER);
    } else {
      GiveUpWorker(run,
                   {{MemberStatus::WORKER, worker.name()},
                    rank,
                    worker.incarnation(),
                    Cause::kError,
                    std::string(admitted.message()),
                    /*bad_input=*/true},
                   true);
    }
  }
}

// The direct plan may have a way round a link that is cut, so nobody is given up for that yet.
void ReviewLinks(JobRun& run, std::vector<MemberFailure>& failures) {
  const auto cut = std::ranges::find(failures, Cause::kCutOff, &MemberFailure::cause);
  if (!HasHops(run.plan()) || cut == failures.end()) return;
  FallBackToDirectPlan(run, cut->reason);
  failures.erase(cut);
  run.NextGeneration();
}

void ReviewShards(JobRun& run, const std::vector<MemberFailure>& failures, const Idle& idle) {
  AttemptState& state = run.state();
  std::vector<const MemberFailure*> lost;
  std::vector<Plan::Owner> owners(run.plan().owners().begin(), run.plan().owners().end());
  for (const MemberFailure& failure : failures) {
    if (failure.member.first != MemberStatus::SHARD) continue;
    lost.push_back(&failure);
    std::erase_if(owners,
                  [&](const Plan::Owner& owner) { return owner.name() == failure.member.second; });
    SetAside(run, failure);
  }
  std::vector<std::string> newcomers;
  for (const MemberRegistry::Entry* shard : idle.shards) {
    const std::string& name = shard->member.name();
    if (std::ssize(owners) >= state.attempt.shards() ||
        ((state.stage == Stage::kStoring || run.halting()) && !owners.empty()))
      break;
    if (!Admits(run, *shard) || std::ranges::find(owners, name, &Plan::Owner::name) != owners.end())
      continue;
    owners.push_back(JobMembers::OwnerFrom(*shard, run.term().NextNumber()));
    newcomers.push_back(name);
  }
  if (lost.empty() && newcomers.empty()) return;
  if (owners.empty()) {
    state.held_up_by = "a shard: " + lost[0]->reason;
    return;
  }
  Tickets lost_tickets;
  for (const MemberFailure* failure : lost) {
    lost_tickets.insert(run.plan().owners(failure->rank).ticket());
    run.NoteFault(absl::StrCat(
        failure->reason, "; its chunks move",
        run.plan().ranges().empty() ? "" : ", and backups take over its part of the table"));
    if (run.IsStopping(MemberStatus::SHARD, failure->rank) && state.checkpointer.has_value())
      state.checkpointer->Request();
  }
  for (const std::string& name : newcomers) run.Note(absl::StrCat("shard ", name, " has joined"));
  run.NextGeneration();
  PlacementOf(run).RemoveShards(lost_tickets);
  state.members.ReplaceOwners(owners);
}

// A relay holds nothing that its workers could not send again, so the job never waits for one.
void ReviewRelays(JobRun& run, const std::vector<MemberFailure>& failures, const Idle& idle) {
  AttemptState& state = run.state();
  bool changed = false;
  for (int rank = run.plan().relays_size() - 1; rank >= 0; --rank) {
    const auto lost = std::ranges::find(failures, rank, &MemberFailure::rank);
    if (lost == failures.end() && !RanksOfRelay(run.plan(), rank).empty()) continue;
    if (lost != failures.end()) {
      SetAside(run, *lost);
      run.NoteFault(lost->reason + "; it is bypassed");
    }
    state.members.RemoveRelay(rank);
    changed = true;
  }
  for (const MemberRegistry::Entry* relay : idle.relays) {
    const std::string& site = relay->member.site();
    const auto is_there = [&](const Plan::Worker& worker) {
      return TakesPart(worker) && worker.site() == site;
    };
    if (!run.job().plan().has_libra() || state.stage == Stage::kStoring || run.halting() ||
        !Admits(run, *relay) || std::ranges::none_of(run.plan().workers(), is_there) ||
        std::ranges::count(run.plan().relays(), site, &Plan::Owner::site) > 0) {
      continue;
    }
    *state.attempt.mutable_plan()->add_relays() =
        JobMembers::OwnerFrom(*relay, run.term().NextNumber());
    run.Note(absl::StrCat("relay ", relay->member.name(), " serves site ", site));
    changed = true;
  }
  if (changed && state.stage >= Stage::kShardsPrepare) run.NextGeneration();
}

using Decisions = std::vector<std::pair<MemberFailure, RecoveryPolicy::Decision>>;

// Takes the failures of members that hold state which no other has.
Decisions ExtractIrreplaceable(const JobRun& run, std::vector<MemberFailure>& failures) {
  Decisions decisions;
  const std::vector<MemberFailure> all = std::exchange(failures, {});
  for (const MemberFailure& failure : all) {
    RecoveryPolicy::Decision decision = run.recovery().Decide(failure, all, run.plan());
    if (decision.action == RecoveryPolicy::Action::kGoOn) {
      failures.push_back(failure);
    } else {
      decisions.emplace_back(failure, std::move(decision));
    }
  }
  return decisions;
}

void ReviewIrreplaceableMembers(JobRun& run, const Decisions& decisions) {
  for (const auto& [failure, decision] : decisions) {
    const auto& [action, reason] = decision;
    if (action == RecoveryPolicy::Action::kFail) return run.Fail(reason, failure.bad_input);
    if (action == RecoveryPolicy::Action::kWait) {
      run.state().held_up_by = reason;
      continue;
    }
    if (failure.cause == Cause::kCutOff && HasHops(run.plan())) {
      run.exclusions().lost_link = true;
    } else {
      SetAside(run, failure);
    }
    return run.Requeue(reason);
  }
}

}  // namespace

void ReviewMembers(JobRun& run, const Idle& idle) {
  AttemptState& state = run.state();
  const auto admits = [&](const MemberRegistry::Entry* entry) { return Admits(run, *entry); };
  std::vector<MemberFailure> failures =
      DetectFailures(run.plan(), state.members, run.registry(), run.term().member_timeout,
                     std::ranges::count_if(idle.shards, admits) > 1);
  const std::vector<MemberFailure> relays = ExtractIf(failures, [](const MemberFailure& failure) {
    return failure.member.first == MemberStatus::RELAY;
  });
  if (state.stage < Stage::kTraining) {
    ReviewRelays(run, relays, idle);
    if (!failures.empty()) ReviewPreparation(run, failures, idle);
    return;
  }
  for (const MemberFailure& failure : failures) {
    // Two failures end the job, since another member would meet them too: an owner's error, which
    // comes from the job's own updates, and a link that has never worked, which is a wrong address.
    const bool owner = failure.member.first == MemberStatus::SHARD ||
                       state.members.WorkerReport(failure.rank).failed_as_owner();
    if ((failure.cause == Cause::kError && owner) ||
        (failure.cause == Cause::kCutOff && !state.has_advanced &&
         !run.record().status().has_resumed_from_round())) {
      return run.Fail(failure.reason, failure.bad_input);
    }
  }
  state.held_up_by.clear();
  TakeBackupReports(run, failures);
  const Decisions irreplaceable = ExtractIrreplaceable(run, failures);
  ReviewLinks(run, failures);
  AddLaggardsAtEnd(run, failures);
  const std::vector<int> before = RanksTakingPart(run.plan());
  ReviewNewcomers(run);
  for (const MemberFailure& failure : failures) {
    if (failure.member.first != MemberStatus::WORKER || !run.Needs(failure.member)) continue;
    GiveUpWorker(run, failure,
                 state.members.workers() > 1 || std::ranges::any_of(idle.workers, admits));
    if (!run.running()) return;
  }
  // A job that is stopping needs one more round, with whichever workers it has.
  const bool paused =
      !run.halting() &&
      (std::ssize(RanksTakingPart(run.plan())) < run.FewestWorkers() || LacksPart(state.attempt));
  if (RanksTakingPart(run.plan()) != before || paused != run.plan().paused()) {
    state.attempt.mutable_plan()->set_paused(paused);
    if (HasHops(run.plan()))
      FallBackToDirectPlan(run, failures.empty() ? "a worker has joined" : failures[0].reason);
    run.NextGeneration();
  }
  ReviewRelays(run, relays, idle);
  ReviewIrreplaceableMembers(run, irreplaceable);
  if (!run.running()) return;
  ReviewShards(run, failures, idle);
  ReviewBackups(run);
}

}  // namespace tandem
