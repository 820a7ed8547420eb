// What a job asks of each of its members.
#pragma once

#include <cstdint>
#include <optional>

#include "server/coordinator/job/job_run.h"

namespace tandem {

// Nothing if that process has no part in the job, or none yet.
std::optional<Assignment> AssignmentFor(const JobRun& run, const MemberKey& member,
                                        uint64_t incarnation);

}  // namespace tandem
