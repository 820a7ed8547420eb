// Watches a job to its end, with its progress on stderr.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "proto/status.pb.h"
#include "tools/ctl/client.h"

namespace tandem {

// Returns the job's last status. If the coordinator is lost for 15 s, that status is FAILED. Where
// stop signals are caught, one cancels the job.
//
// `check_daemons` is asked while the coordinator cannot speak for them: when the job is queued, or
// the coordinator does not answer. Its error fails the job at once.
JobStatus Follow(const Client& client, const std::string& job_id,
                 const std::function<absl::Status()>& check_daemons = nullptr);

// Fails early if a report could not be written there. An empty path asks for no report.
absl::Status CheckReportPath(const Path& report);

// An error unless the job has succeeded.
absl::Status OutcomeOf(const JobStatus& job);

// Prints how the job ended, writes the report, and returns its outcome.
absl::Status Conclude(const JobStatus& job, const Path& report, bool outcome_to_stdout);

}  // namespace tandem
