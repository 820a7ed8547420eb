// Where a job's files are on this machine, and the roots that a cluster needs for them.
#pragma once

#include <string>
#include <vector>

#include "common/inputs/job_inputs.h"
#include "proto/job.pb.h"

namespace tandem {

// Whether the path, or its glob, leads to anything. Of partitioned data it looks for the first
// part.
bool ExistsHere(const JobInput& input);

// The folders of the job's files, those that links among them lead to, and its store. The job's
// paths are absolute, or on S3.
std::vector<std::string> RootsFor(const Job& job);

}  // namespace tandem
