// Keeps a job's table at its number of copies, from what the shards report of their backups.
#pragma once

#include <vector>

#include "server/coordinator/job/job_run.h"
#include "server/coordinator/job/range_placement.h"

namespace tandem {

// These do nothing for a job with no table.

// Gives a new plan its ranges and their backups, which start to fill with it.
void PlaceTable(JobRun& run);
// Marks the backups that have become complete. A shard that lacks rows which it is to serve counts
// as lost, and is added to `failures`.
void TakeBackupReports(JobRun& run, std::vector<MemberFailure>& failures);
// Gives up the backups that cannot be kept, and adds and moves others.
void ReviewBackups(JobRun& run);

RangePlacement PlacementOf(JobRun& run);

}  // namespace tandem
