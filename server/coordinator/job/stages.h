// Takes a job from one stage to the next as its members' reports allow.
#pragma once

#include "server/coordinator/job/admission.h"

namespace tandem {

// Does all that has become due for a job: stops, recoveries and the next stage.
void ReviewJob(JobRun& run, const Idle& idle);

}  // namespace tandem
