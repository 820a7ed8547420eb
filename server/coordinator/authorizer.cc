#include "server/coordinator/authorizer.h"

#include <algorithm>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "server/coordinator/access/ownership.h"

namespace tandem {
namespace {

// A guest is named JOB/RANK or JOB/HOST-PID, and so cannot take the name of another job's member.
absl::Status CheckKeepsToItsJob(const MemberReport& report, const JobRun& run) {
  const std::string& name = report.member().name();
  if (name.find('/') != std::string::npos && name.substr(0, name.rfind('/')) == run.job().name() &&
      std::ranges::count(report.tasks(), run.id(), &TaskReport::job_id) == report.tasks_size())
    return absl::OkStatus();
  return absl::PermissionDeniedError(
      "a guest may report only on its own job, and under that job's name");
}

}  // namespace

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

absl::StatusOr<bool> Authorizer::AdmitMember(ClusterState::Lock& lock, const Caller& caller,
                                             const MemberReport& report) const {
  if (caller.unchecked) return true;
  if (report.member().has_guest() && caller.Has(AccessRule::SUBMIT)) {
    const absl::StatusOr<std::shared_ptr<JobRun>> run =
        state_->Find(lock, report.member().guest().job_id());
    if (absl::IsNotFound(run.status())) return false;
    RETURN_IF_ERROR(run.status());
    RETURN_IF_ERROR(Check(caller, AccessRule::SHARES, **run));
    if (const absl::Status own = CheckKeepsToItsJob(report, **run); !own.ok())
      return guard_->Refuse(caller, own);
  }
  // A report that was waiting for the lock must not bring back a member that has just been revoked.
  absl::Status status = guard_->CheckNotRevoked(caller);
  if (status.ok()) status = state_->holders().Bind(report, caller, Now());
  if (!status.ok()) return guard_->Refuse(caller, status);
  return true;
}

}  // namespace tandem
