// Whose certificate each member's process reports with. It is told the time. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "common/net/caller.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster/member_registry.h"

namespace tandem {

class MemberHolders {
 public:
  struct Process {
    MemberKey member;
    // As in Caller.
    std::string holder;
    std::string key;
    double heard = 0;
  };

  // Refuses a report if the certificate is not for the member's role, or if the process is known
  // to have another key.
  absl::Status Bind(const MemberReport& report, const Caller& caller, double now);
  void ForgetSilentSince(double time);

  // Refuses a caller who runs none of the plan's members. While one of those has not reported to
  // this coordinator, the caller may be that one, and the error is Unavailable.
  absl::Status CheckServes(const Caller& caller, const Plan& plan, const std::string& job_id) const;

  // By incarnation.
  const std::map<uint64_t, Process>& processes() const { return processes_; }

 private:
  std::map<uint64_t, Process> processes_;
};

}  // namespace tandem
