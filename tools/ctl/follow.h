// Watches a job to its end, with its progress on stderr.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "proto/status.pb.h"
#include "tools/ctl/client.h"
#include "tools/ctl/flags.h"

namespace tandem {

inline constexpr char kStopping[] =
    "\nStopping after a checkpoint. A second Ctrl-C stops at once.\n";

// Returns the job's last status. If the coordinator stays away for `flags.patience`, that status is
// FAILED. Where stop signals are caught, one cancels the job as CancelAndFollow does.
//
// `tend` is called several times a second. Its error fails the job at once.
JobStatus Follow(const Client& client, const std::string& job_id, const Flags& flags,
                 const std::function<absl::Status()>& tend = nullptr);

// Cancels the job, and shows the progress of its checkpoint until it has ended. After
// `flags.save_seconds`, or at a further stop signal where those are caught, it ends unsaved. If the
// coordinator goes away meanwhile, as when it was told to stop too, this is the last status seen.
absl::StatusOr<JobStatus> CancelAndFollow(const Client& client, const std::string& job_id,
                                          const Flags& flags);

// Asks for a status until the coordinator answers, or has been away for `patience` seconds. It says
// once on stderr that it waits. `tend` is as above, and so is a stop signal, which is Cancelled.
absl::StatusOr<ClusterStatus> AwaitStatus(const Client& client, const std::string& job_id,
                                          double patience,
                                          const std::function<absl::Status()>& tend = nullptr);

// Fails early if a report could not be written there. An empty path asks for no report.
absl::Status CheckReportPath(const Path& report);

// An error unless the job has succeeded.
absl::Status OutcomeOf(const JobStatus& job);

// Prints how the job ended, writes the report, and returns its outcome.
absl::Status Conclude(const JobStatus& job, const Path& report, bool outcome_to_stdout);

}  // namespace tandem
