// Checks that a job's workers have built the same model.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/control.pb.h"

namespace tandem {

// An error says how that worker's model is not the job's.
absl::Status CheckModelOf(const std::string& worker, const Layout& own, const Layout& wanted);

// `reports` are by rank, and all READY. Sets the plan's layout.
absl::Status JoinModels(const std::vector<TaskReport>& reports, Plan& plan);

}  // namespace tandem
