// Checks what a caller is to the job that their call names. Refusals go to the security log.
// Thread-safe.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/net/guard.h"
#include "server/coordinator/cluster_state.h"

namespace tandem {

class Authorizer {
 public:
  // Both must outlive it.
  Authorizer(ClusterState* state, Guard* guard) : state_(state), guard_(guard) {}

  absl::Status Check(const Caller& caller, AccessRule::Relation relation,
                     const std::string& job_id) const;

  // Call these two with the state's lock held. The second may release it for a while.
  absl::Status Check(const Caller& caller, AccessRule::Relation relation, const JobRun& run) const;
  // Refuses a caller who may not be that member, and otherwise remembers that it is. Returns false
  // for the guest of a job that is not there, which is only to be told so.
  absl::StatusOr<bool> AdmitMember(ClusterState::Lock& lock, const Caller& caller,
                                   const MemberReport& report) const;

 private:
  ClusterState* const state_;
  Guard* const guard_;
};

}  // namespace tandem
