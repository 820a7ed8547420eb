// Whether a job file still describes the job that a folder holds.
#pragma once

#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace tandem {

// Whether `job` is the finished job `earlier` again, or that job made longer, on any machines.
bool Continues(Job earlier, Job job);

// The settings that would make the rest of the unfinished job `earlier` another training run, as
// in "batch_size: 128 -> 64". Where it runs and how it is tested and stored are not among them.
std::vector<std::string> ChangesToTraining(const Job& earlier, const Job& job);

}  // namespace tandem
