// Says what limits a job's speed.
#pragma once

#include <string>

#include "proto/job.pb.h"
#include "proto/status.pb.h"

namespace tandem {

// One sentence, from the workers' figures since they started. Empty before the first round.
std::string Bottleneck(const Job& job, const JobStatus& status);

}  // namespace tandem
