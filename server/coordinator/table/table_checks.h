// What the coordinator checks of a job's embedding table. None does anything for a job with none.
#pragma once

#include "server/coordinator/job/job_run.h"

namespace tandem {

// A shard with a memory limit takes only a table that has one too.
absl::Status CheckTableLimit(const Job& job, const Entries& shards);

// Fails the job, or warns, once a shard has had no room for a row.
void ReviewFullTable(JobRun& run);

}  // namespace tandem
