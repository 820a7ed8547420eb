// How guests find their job by its name, and hear what has become of it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/coordinator/job/job_run.h"

namespace tandem {

enum class JoinAction : uint8_t { kEnter, kResume, kStartNew };

// What a guest's request does with `run`, the latest job of that name. A job that an earlier run of
// the program has left waiting with no steps is cancelled here. `attended` says whether any guest
// of the job is up. OutOfRange tells a restarted guest that its job has finished.
absl::StatusOr<JoinAction> DecideJoin(JobRun& run, const JoinRequest& request, bool attended);

// Adds to `orders` what a guest with no assignment must be told: why it waits, or why it is to go.
// `find` looks up a job by its id. Any other member gets nothing.
absl::Status AddGuestNews(
    const MemberReport& report,
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<JobRun>>(const std::string&)> find,
    Orders& orders);

}  // namespace tandem
