// The roots that a cluster needs for one job, and no more.
#pragma once

#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace tandem {

// The folders of the job's files, those that links among them lead to, and its store. The job's
// paths are absolute.
std::vector<std::string> RootsFor(const Job& job);

}  // namespace tandem
