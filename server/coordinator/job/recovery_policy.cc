#include "server/coordinator/job/recovery_policy.h"

#include "absl/strings/str_cat.h"
#include "common/placement/plan.h"

namespace tandem {

RecoveryPolicy::RecoveryPolicy(const Job& job) {
  if (job.plan().sharded()) {
    irreplaceable_role_ = MemberStatus::WORKER;
    member_text_ = "a worker that has part of the model";
    state_text_ = "the model";
  } else if (HasTable(job.model())) {
    irreplaceable_role_ = MemberStatus::SHARD;
    member_text_ = "a shard of its table";
    state_text_ = "the table";
  }
}

RecoveryPolicy::Decision RecoveryPolicy::Decide(const MemberFailure& failure) const {
  if (CanReplace(failure.member.first)) return {Action::kGoOn, failure.reason};
  if (failure.cause == MemberFailure::Cause::kError) return {Action::kFail, failure.reason};
  if (failure.cause == MemberFailure::Cause::kSilent)
    return {Action::kWait, absl::StrCat(member_text_, ": ", failure.reason)};
  return {Action::kRestart, absl::StrCat(failure.reason, ", and had part of ", state_text_)};
}

}  // namespace tandem
