#include "server/coordinator/access/member_holders.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tandem {
namespace {

constexpr size_t kMostJobsOfProcess = 256;

MemberHolders::ProcessId IdOf(const MemberReport& report) {
  return {{report.member().role(), report.member().name()}, report.incarnation()};
}

}  // namespace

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
  Process& process =
      processes_
          .try_emplace(IdOf(report), Process{caller.name, caller.key, member.guest().job_id()})
          .first->second;
  if (process.key != caller.key) {
    return absl::PermissionDeniedError(absl::StrCat(
        "that process has reported with another key, of ", process.holder, "; restart it"));
  }
  if (process.guest_of != member.guest().job_id())
    return absl::PermissionDeniedError("a guest cannot change its job");
  process.holder = caller.name;
  process.heard = now;
  return absl::OkStatus();
}

void MemberHolders::NoteJobs(const MemberReport& report, const std::vector<std::string>& job_ids) {
  const auto process = processes_.find(IdOf(report));
  if (process == processes_.end()) return;
  std::deque<std::string>& recent = process->second.recent_jobs;
  for (const std::string& id : job_ids) {
    if (std::ranges::count(recent, id) == 0) recent.push_back(id);
    if (recent.size() > kMostJobsOfProcess) recent.pop_front();
  }
}

void MemberHolders::ForgetSilentSince(double time) {
  std::erase_if(processes_, [=](const auto& entry) { return entry.second.heard < time; });
}

absl::Status MemberHolders::CheckServes(const Caller& caller, const Plan& plan,
                                        const std::string& job_id) const {
  std::vector<ProcessId> members;
  for (const Plan::Worker& worker : plan.workers()) {
    if (worker.standing() != Plan::Worker::VACANT)
      members.push_back({{MemberStatus::WORKER, worker.name()}, worker.incarnation()});
  }
  for (const Plan::Owner& shard : plan.owners())
    members.push_back({{MemberStatus::SHARD, shard.name()}, shard.incarnation()});
  for (const Plan::Owner& relay : plan.relays())
    members.push_back({{MemberStatus::RELAY, relay.name()}, relay.incarnation()});
  bool all_known = true;
  for (const ProcessId& member : members) {
    const auto process = processes_.find(member);
    if (process == processes_.end()) {
      all_known = false;
    } else if (process->second.key == caller.key) {
      return absl::OkStatus();
    }
  }
  if (!all_known) return absl::UnavailableError("the job's members have yet to report");
  for (const auto& [id, process] : processes_) {
    if (process.key == caller.key && std::ranges::count(process.recent_jobs, job_id) > 0)
      return absl::UnavailableError(absl::StrCat(caller.name, " no longer serves job ", job_id));
  }
  return absl::PermissionDeniedError(absl::StrCat(caller.name, " does not serve job ", job_id));
}

}  // namespace tandem
