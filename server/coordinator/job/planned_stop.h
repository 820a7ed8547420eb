// A job's planned stops: a cancel, and members or a coordinator that have been told to stop.
//
// A job that can go on without its stopping members has them hand in what they hold, and lets them
// go. Any other halts at a checkpoint, and then ends or waits in the queue to start from it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/coordinator/job/job_run.h"
#include "server/coordinator/job/range_placement.h"

namespace tandem {

// Starts, follows or gives up a halt, as the job and its members now stand.
void ReviewStop(JobRun& run);
// The checkpoint at which the job has halted is stored.
void OnHalted(JobRun& run);

// What a member or the coordinator must wait for before it stops; nothing if it may go now.
std::optional<std::string> BeforeMemberStops(const JobRun& run, const MemberKey& member,
                                             uint64_t incarnation);
std::optional<std::string> BeforeCoordinatorStops(const JobRun& run);

Tickets StoppingShards(const JobRun& run);

}  // namespace tandem
