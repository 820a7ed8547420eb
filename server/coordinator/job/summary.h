// Works out a job's totals from its workers' figures.
#pragma once

#include "proto/job.pb.h"
#include "proto/plan.pb.h"
#include "proto/status.pb.h"

namespace tandem {

// Reads status.workers(), which is not empty, and fills in the job's own figures. It adds to the
// bytes that are there, which are those of workers that have gone, and never lowers the rounds.
void Summarize(const Job& job, const Plan& plan, JobStatus& status);

}  // namespace tandem
