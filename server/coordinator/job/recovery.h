// Keeps a running job's plan in step with its members as they fail, come back and join.
#pragma once

#include "server/coordinator/job/admission.h"

namespace tandem {

// Lets go of lost members as the job's RecoveryPolicy says, replaces lost shards and relays from
// `idle`, and lets in the workers who have become ready.
void ReviewMembers(JobRun& run, const Idle& idle);

}  // namespace tandem
