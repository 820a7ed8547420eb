// A JobRun whose workers own the chunks: the plan that it starts with, and the one it falls back
// on.

#include <algorithm>

#include "common/base/status.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "server/coordinator/cluster/wiring.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {

namespace {

using Cause = MemberFailure::Cause;

}  // namespace

bool JobRun::NeedsCube() const {
  const bool stopped_with_fewer =
      record_.stopped_workers() > 0 && record_.stopped_workers() < job().workers();
  return job().plan().has_bcube() && queued() && record_.restarts() == 0 && !stopped_with_fewer;
}

std::string JobRun::WhatItLacks(const MemberRegistry::Entry& member) const {
  return tandem::WhatItLacks(job(), member.member, NeedsCube());
}

absl::Status JobRun::ChooseShape(Entries& workers) {
  const Entries free = workers;
  workers.resize(std::min<size_t>(workers.size(), WorkersToGather()));
  if (!WorkersOwn(job())) return absl::OkStatus();
  Plan& plan = *attempt_.mutable_plan();
  plan.set_only_workers_hold_model(true);
  plan.set_shape(job().plan().has_ring() ? Plan::RING : Plan::DIRECT);
  WithdrawWarning(JobRecord::FELL_BACK_TO_DIRECT);
  if (job().plan().has_direct()) return absl::OkStatus();
  if (lost_link_) {
    FallBack("a link has failed");
  } else if (job().plan().has_bcube()) {
    if (const absl::StatusOr<Entries> cube = FindCube(job(), free); cube.ok()) {
      workers = *cube;
      plan.set_shape(Plan::BCUBE);
      plan.set_levels(job().plan().bcube().levels());
    } else if (NeedsCube()) {
      return cube.status();
    } else {
      FallBack("the cube is not whole");
    }
  }
  return absl::OkStatus();
}

// After a fault some workers have a round's reply and others send their pushes again, so a hop
// could wait for ever. Under the direct plan every owner hears from every worker, as a shard does.
void JobRun::FallBack(const std::string& reason) {
  attempt_.mutable_plan()->set_shape(Plan::DIRECT);
  Warn("it goes on with the direct plan, since " + reason, JobRecord::FELL_BACK_TO_DIRECT);
}

// The direct plan may have a way round a link that is cut, so nobody is given up for that yet.
void JobRun::ReviewLinks(std::vector<MemberFailure>& failures) {
  const auto cut = std::ranges::find(failures, Cause::kCutOff, &MemberFailure::cause);
  if (!HasHops(plan()) || cut == failures.end()) return;
  FallBack(cut->reason);
  failures.erase(cut);
  NextGeneration();
}

// A worker's chunks have no replica. One that is only silent still has its own.
void JobRun::ReviewShardedMembers(const std::vector<MemberFailure>& failures) {
  for (const MemberFailure& failure : failures) {
    if (failure.cause == Cause::kError) return Fail(failure.reason, failure.bad_input);
    if (failure.cause == Cause::kSilent) {
      held_up_by_ = "a worker that has part of the model: " + failure.reason;
      continue;
    }
    if (failure.cause == Cause::kCutOff && HasHops(plan())) {
      lost_link_ = true;
    } else {
      SetAside(failure);
    }
    return Requeue(failure.reason + ", and had part of the model");
  }
}

}  // namespace tandem
