#include "server/coordinator/job/admission.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/status/statusor.h"
#include "common/placement/plan.h"
#include "server/coordinator/job/stored_files.h"

namespace tandem {
namespace {

// How long a member that was cut off from its peers is left out, the first time.
constexpr double kCutOffSeconds = 30;
// Likewise a worker that has fallen behind.
constexpr double kFellBehindSeconds = 5;

// Narrows `workers` to those who start, in the order of their ranks.
absl::Status ChooseShape(JobRun& run, Entries& workers) {
  AttemptState& state = run.state();
  const Entries free = workers;
  workers.resize(std::min<size_t>(workers.size(), WorkersToGather(run)));
  if (!WorkersOwn(run.job())) return absl::OkStatus();
  Plan& plan = *state.attempt.mutable_plan();
  plan.set_only_workers_hold_model(true);
  plan.set_shape(run.job().plan().has_ring() ? Plan::RING : Plan::DIRECT);
  run.WithdrawWarning(JobRecord::FELL_BACK_TO_DIRECT);
  if (run.job().plan().has_direct()) return absl::OkStatus();
  if (run.exclusions().lost_link) {
    FallBackToDirectPlan(run, "a link has failed");
  } else if (run.job().plan().has_bcube()) {
    if (const absl::StatusOr<Entries> cube = FindCube(run.job(), free); cube.ok()) {
      workers = *cube;
      plan.set_shape(Plan::BCUBE);
      plan.set_levels(run.job().plan().bcube().levels());
    } else if (NeedsCube(run)) {
      return cube.status();
    } else {
      FallBackToDirectPlan(run, "the cube is not whole");
    }
  }
  return absl::OkStatus();
}

}  // namespace

int FewestShards(const JobRun& run) {
  if (WorkersOwn(run.job())) return 0;
  // Fewer shards may not have room for a table.
  if (run.record().table_shards() > 0) return run.record().table_shards();
  const bool again = run.record().restarts() > 0 || run.record().stopped_shards() > 0;
  return again && run.recovery().CanReplace(MemberStatus::SHARD)
             ? 1
             : std::max(ShardsWanted(run.job()), 1);
}

bool NeedsCube(const JobRun& run) {
  const bool stopped_with_fewer =
      run.record().stopped_workers() > 0 && run.record().stopped_workers() < run.job().workers();
  return run.job().plan().has_bcube() && run.queued() && run.record().restarts() == 0 &&
         !stopped_with_fewer;
}

bool Admits(const JobRun& run, const MemberRegistry::Entry& member) {
  if (std::ranges::count(run.record().failed_workers(), member.incarnation) > 0 ||
      !WhatItLacks(run.job(), member.member, NeedsCube(run)).empty() ||
      !run.worker_kind().MayServe(member.member, run.id()))
    return false;
  const auto ban = run.exclusions().bans.find({member.member.role(), member.member.name()});
  return ban == run.exclusions().bans.end() || ban->second.incarnation != member.incarnation ||
         run.term().now >= ban->second.until;
}

void SetAside(JobRun& run, const MemberFailure& failure) {
  using Cause = MemberFailure::Cause;
  const bool fell_behind = failure.cause == Cause::kFellBehind;
  if (failure.cause != Cause::kError && failure.cause != Cause::kCutOff && !fell_behind) return;
  Exclusions::Ban& ban = run.exclusions().bans[failure.member];
  const double again = ban.incarnation == failure.incarnation ? 2 * ban.seconds : 0;
  const double seconds = failure.cause == Cause::kError
                             ? INFINITY
                             : std::max(fell_behind ? kFellBehindSeconds : kCutOffSeconds, again);
  ban = {failure.incarnation, run.term().now + seconds, seconds,
         failure.reason,      failure.bad_input,        fell_behind};
}

Entries ShardsAmong(const JobRun& run, const Idle& idle) {
  Entries shards = idle.shards;
  std::erase_if(shards, [&](const MemberRegistry::Entry* shard) {
    return WorkersOwn(run.job()) || !Admits(run, *shard);
  });
  if (const size_t wanted = ShardsWanted(run.job()); wanted > 0)
    shards.resize(std::min(wanted, shards.size()));
  return shards;
}

void StartAttempt(JobRun& run, Idle& idle) {
  AttemptState& state = run.state();
  for (const MemberRegistry::Entry* shard : ShardsAmong(run, idle))
    *state.attempt.mutable_plan()->add_owners() =
        JobMembers::OwnerFrom(*shard, run.term().NextNumber());
  Entries workers = idle.workers;
  std::erase_if(workers,
                [&](const MemberRegistry::Entry* worker) { return !Admits(run, *worker); });
  run.worker_kind().Order(workers);
  if (const absl::Status chosen = ChooseShape(run, workers); !chosen.ok())
    return run.Fail(std::string(chosen.message()), /*bad_input=*/true);
  for (const MemberRegistry::Entry* worker : workers) {
    state.members.AddWorker(*worker, Plan::Worker::HOLDER, run.term().NextNumber());
    std::erase(idle.workers, worker);
  }
  run.record().mutable_status()->set_state(JobStatus::RUNNING);
  run.OnRecordChanged();
  state.search = run.term().NextNumber();
  if (!run.record().has_trained()) OnSearched(run, state.search, std::nullopt, {});
  run.Announce();
}

void Recruit(JobRun& run, Idle& idle, int workers) {
  AttemptState& state = run.state();
  if (!run.running() || state.stage != Stage::kTraining ||
      !run.recovery().CanReplace(MemberStatus::WORKER) || run.halting())
    return;
  std::erase_if(idle.workers, [&](const MemberRegistry::Entry* worker) {
    if (state.members.workers() >= workers || !Admits(run, *worker)) return false;
    state.members.AddWorker(*worker, Plan::Worker::CANDIDATE, run.term().NextNumber());
    run.OnRecordChanged();
    return true;
  });
  run.Announce();
}

// After a fault some workers have a round's reply and others send their pushes again, so a hop
// could wait for ever. Under the direct plan every owner hears from every worker, as a shard does.
void FallBackToDirectPlan(JobRun& run, const std::string& reason) {
  AttemptState& state = run.state();
  state.attempt.mutable_plan()->set_shape(Plan::DIRECT);
  run.Warn("it goes on with the direct plan, since " + reason, JobRecord::FELL_BACK_TO_DIRECT);
}

}  // namespace tandem
