// Whose certificate each member's process reports with. It is told the time. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/net/caller.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster/member_registry.h"

namespace tandem {

class MemberHolders {
 public:
  struct ProcessId {
    MemberKey member;
    uint64_t incarnation;
    auto operator<=>(const ProcessId&) const = default;
  };

  struct Process {
    // As in Caller.
    std::string holder;
    std::string key;
    // A guest's one job.
    std::string guest_of;
    double heard = 0;
    // The latest jobs that it has had a part in, oldest first.
    std::deque<std::string> recent_jobs;
  };

  // Refuses a report if the certificate is not for the member's role, or if the process is known
  // to have another key or to be the guest of another job.
  absl::Status Bind(const MemberReport& report, const Caller& caller, double now);
  void NoteJobs(const MemberReport& report, const std::vector<std::string>& job_ids);
  void ForgetSilentSince(double time);

  // Refuses a caller who runs none of the plan's members. The error is Unavailable, so that the
  // caller tries again, if the caller may be a member that has yet to report to this coordinator,
  // or one that has yet to hear that it has left the job.
  absl::Status CheckServes(const Caller& caller, const Plan& plan, const std::string& job_id) const;

  const std::map<ProcessId, Process>& processes() const { return processes_; }

 private:
  std::map<ProcessId, Process> processes_;
};

}  // namespace tandem
