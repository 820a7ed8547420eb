// Which members a job takes, when it starts and later.
#pragma once

#include <algorithm>
#include <string>

#include "server/coordinator/job/job_run.h"

namespace tandem {

// The members that are alive: workers that no job has, and all shards and relays.
struct Idle {
  Entries workers;
  Entries shards;
  Entries relays;
};

// What a queued job needs to start. A BCube first starts whole, whatever it may go on with.
int FewestShards(const JobRun& run);
bool NeedsCube(const JobRun& run);
inline int WorkersToStart(const JobRun& run) {
  return NeedsCube(run) ? run.job().workers() : run.FewestWorkers();
}
// What it waits a moment longer for: its workers, and after a planned stop all that it had.
inline int WorkersToGather(const JobRun& run) {
  return std::max(run.job().workers(), run.record().stopped_workers());
}

bool Admits(const JobRun& run, const MemberRegistry::Entry& member);
// Keeps a member that has failed out of the job, and one that was cut off for a while.
void SetAside(JobRun& run, const MemberFailure& failure);
// The shards that it would start on.
Entries ShardsAmong(const JobRun& run, const Idle& idle);

// Each takes workers out of `idle`: those that the job starts with, or more until it has `workers`.
void StartAttempt(JobRun& run, Idle& idle);
void Recruit(JobRun& run, Idle& idle, int workers);

// Gives a ring or a BCube the direct plan.
void FallBackToDirectPlan(JobRun& run, const std::string& reason);

}  // namespace tandem
