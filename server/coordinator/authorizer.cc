#include "server/coordinator/authorizer.h"

#include "common/base/clock.h"
#include "common/base/status.h"
#include "server/coordinator/access/ownership.h"

namespace tandem {

absl::Status Authorizer::Check(const Caller& caller, AccessRule::Relation relation,
                               const std::string& job_id) const {
  if (caller.unchecked) return absl::OkStatus();
  ClusterState::Lock lock = state_->Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_->Find(lock, job_id));
  return Check(caller, relation, *run);
}

absl::Status Authorizer::Check(const Caller& caller, AccessRule::Relation relation,
                               const JobRun& run) const {
  if (caller.unchecked || relation == AccessRule::ANY) return absl::OkStatus();
  const absl::Status status = relation == AccessRule::SERVES
                                  ? state_->holders().CheckServes(caller, run.plan(), run.id())
                                  : CheckOwnership(caller, relation, run.record().status());
  return absl::IsPermissionDenied(status) ? guard_->Refuse(caller, status) : status;
}

absl::Status Authorizer::AdmitMember(ClusterState::Lock& lock, const Caller& caller,
                                     const MemberReport& report) const {
  if (caller.unchecked) return absl::OkStatus();
  if (report.member().has_guest()) {
    // The guest of a job that is gone is told so by its orders.
    const absl::StatusOr<std::shared_ptr<JobRun>> run =
        state_->Find(lock, report.member().guest().job_id());
    if (!absl::IsNotFound(run.status())) RETURN_IF_ERROR(run.status());
    if (run.ok()) RETURN_IF_ERROR(Check(caller, AccessRule::SHARES, **run));
  }
  // A report that was waiting for the lock must not bring back a member that has just been revoked.
  absl::Status status = guard_->CheckNotRevoked(caller);
  if (status.ok()) status = state_->holders().Bind(report, caller, Now());
  return status.ok() ? status : guard_->Refuse(caller, status);
}

}  // namespace tandem
