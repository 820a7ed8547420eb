// Whether workers can serve a plan in which they own the chunks, from what they say of their links.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "server/coordinator/cluster/member_registry.h"

namespace tandem {

using Entries = std::vector<const MemberRegistry::Entry*>;

// What that worker's config lacks for the job, as a sentence that names it; or nothing. Without
// `links` it can still serve the direct plan.
std::string WhatItLacks(const Job& job, const MemberStatus& worker, bool links = true);

// As many of `workers` as the job's BCube has, in the order of their places. If there are just so
// many, an error names the link that is wrong.
absl::StatusOr<Entries> FindCube(const Job& job, Entries workers);

}  // namespace tandem
