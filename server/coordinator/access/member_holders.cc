#include "server/coordinator/access/member_holders.h"

#include <vector>

#include "absl/strings/str_cat.h"

namespace tandem {

absl::Status MemberHolders::Bind(const MemberReport& report, const Caller& caller, double now) {
  const MemberStatus& member = report.member();
  const char* role = member.role() != MemberStatus::WORKER ? "server"
                     : member.has_guest()                  ? "user"
                                                           : "worker";
  const bool fits = member.role() != MemberStatus::WORKER ? caller.Is(kServerName)
                    : member.has_guest()                  ? caller.Has(AccessRule::SUBMIT)
                                                          : caller.Is(kWorkerName);
  if (!fits) {
    return absl::PermissionDeniedError(
        absl::StrCat("the certificate of ", caller.name, " is for another role than `", role, "`"));
  }
  const auto [process, is_new] = processes_.try_emplace(report.incarnation());
  if (!is_new && process->second.key != caller.key) {
    return absl::PermissionDeniedError(absl::StrCat(
        "that process has reported with another key, of ", process->second.holder, "; restart it"));
  }
  process->second = {{member.role(), member.name()}, caller.name, caller.key, now};
  return absl::OkStatus();
}

void MemberHolders::ForgetSilentSince(double time) {
  std::erase_if(processes_, [=](const auto& entry) { return entry.second.heard < time; });
}

absl::Status MemberHolders::CheckServes(const Caller& caller, const Plan& plan,
                                        const std::string& job_id) const {
  std::vector<uint64_t> incarnations;
  for (const Plan::Worker& worker : plan.workers()) {
    if (worker.standing() != Plan::Worker::VACANT) incarnations.push_back(worker.incarnation());
  }
  for (const Plan::Owner& shard : plan.owners()) incarnations.push_back(shard.incarnation());
  for (const Plan::Owner& relay : plan.relays()) incarnations.push_back(relay.incarnation());
  bool all_known = true;
  for (const uint64_t incarnation : incarnations) {
    const auto process = processes_.find(incarnation);
    if (process == processes_.end()) {
      all_known = false;
    } else if (process->second.key == caller.key) {
      return absl::OkStatus();
    }
  }
  if (!all_known) return absl::UnavailableError("the job's members have yet to report");
  return absl::PermissionDeniedError(absl::StrCat(caller.name, " does not serve job ", job_id));
}

}  // namespace tandem
