// Checks that a job's workers have read data that belongs together, and joins what they found.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "proto/record.pb.h"

namespace tandem {

// Records in `attempt` the digests of the workers' `init` file and of the parts of partitioned
// data. Those of a checkpoint are there already, and must be the same.
absl::Status JoinDigests(const Job& job, const Plan& plan, const std::vector<TaskReport>& reports,
                         Attempt& attempt);

// Whether a part of the job's partitioned data is with no worker that takes part.
bool LacksPart(const Attempt& attempt);

// Notes that the newcomer of that rank has the part with `digest`. It is refused if it would take
// the place of a lost part with another; beyond those places, it may bring a part of its own.
bool AdmitPart(int rank, uint64_t digest, Attempt& attempt);

// `reports` are by rank, all LOADED. An error names the worker whose data does not fit.
absl::StatusOr<Schema> JoinSchemas(const Job& job, const Plan& plan,
                                   const std::vector<TaskReport>& reports);

// Empty if that worker's model is the plan's, and otherwise says how it is not.
std::string ModelMismatch(const std::string& worker, const Layout& own, const Layout& wanted);

// `reports` are all READY. Sets the plan's layout and steps.
absl::Status JoinModels(const Job& job, const std::vector<TaskReport>& reports, Plan& plan);

}  // namespace tandem
