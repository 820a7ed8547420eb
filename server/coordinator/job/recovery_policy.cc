#include "server/coordinator/job/recovery_policy.h"

#include "absl/strings/str_cat.h"
#include "common/placement/plan.h"
#include "server/coordinator/job/range_placement.h"

namespace tandem {
namespace {

// A silent shard may come back, so the job waits for it before it gives up the table.
bool TableSurvives(const MemberFailure& failure, const std::vector<MemberFailure>& all,
                   const Plan& plan) {
  const auto is_silent = [](const MemberFailure& each) {
    return each.cause == MemberFailure::Cause::kSilent;
  };
  Tickets lost;
  for (const MemberFailure& other : all) {
    if (other.member.first == MemberStatus::SHARD && (is_silent(failure) || !is_silent(other)))
      lost.insert(plan.owners(other.rank).ticket());
  }
  return RangesSurvive(plan, lost);
}

}  // namespace

RecoveryPolicy::RecoveryPolicy(const Job& job) {
  if (job.plan().sharded()) {
    irreplaceable_role_ = MemberStatus::WORKER;
    member_text_ = "a worker that has part of the model";
    state_text_ = "the model";
  } else if (HasTable(job.model())) {
    irreplaceable_role_ = MemberStatus::SHARD;
    member_text_ = "a shard of its table";
    state_text_ = "the table, of which no other copy is left";
  }
}

RecoveryPolicy::Decision RecoveryPolicy::Decide(const MemberFailure& failure,
                                                const std::vector<MemberFailure>& all,
                                                const Plan& plan) const {
  if (CanReplace(failure.member.first) ||
      (failure.member.first == MemberStatus::SHARD && TableSurvives(failure, all, plan)))
    return {Action::kGoOn, failure.reason};
  if (failure.cause == MemberFailure::Cause::kError) return {Action::kFail, failure.reason};
  if (failure.cause == MemberFailure::Cause::kSilent)
    return {Action::kWait, absl::StrCat(member_text_, ": ", failure.reason)};
  return {Action::kRestart, absl::StrCat(failure.reason, ", and had part of ", state_text_)};
}

}  // namespace tandem
