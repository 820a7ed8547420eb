// Who may act on a job, by its owner and those whom the owner has named.
#pragma once

#include "absl/status/status.h"
#include "common/net/caller.h"
#include "proto/control.pb.h"

namespace tandem {

// `relation` is OWNS or SHARES.
absl::Status CheckOwnership(const Caller& caller, AccessRule::Relation relation,
                            const JobStatus& job);

// Changes nothing unless all the names are sound.
absl::Status ChangeSharing(const ShareRequest& request, JobStatus& job);

}  // namespace tandem
