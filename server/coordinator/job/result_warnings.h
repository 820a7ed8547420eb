// The warnings with which a job may succeed: its model is useless, examples were cut or left out,
// or a worker's updates were clipped.
#pragma once

#include "server/coordinator/job/job_run.h"

namespace tandem {

// Call it once the job's rounds are over. It adds to any lasting warning that the job has.
void WarnOfDoubtfulResult(JobRun& run);

}  // namespace tandem
