// What a JobCoordinator asks its members on a user's behalf: traces and probes.

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "server/coordinator/coordinator.h"

namespace tandem {
namespace {

// A worker answers between two steps. After this, it is left out.
constexpr double kTraceSeconds = 10;

// Workers reach all that listen. A relay reaches the shards, and they dial nobody.
bool MayDial(const MemberStatus& from, const MemberStatus& to) {
  if (to.addresses().empty() || from.role() == MemberStatus::SHARD) return false;
  if (to.role() == MemberStatus::SHARD) return true;
  if (from.role() != MemberStatus::WORKER) return false;
  return to.role() == MemberStatus::RELAY ? to.site() == from.site()
                                          : !from.addresses().empty() && to.name() != from.name();
}

}  // namespace

absl::StatusOr<JobTrace> JobCoordinator::Trace(const std::string& job_id,
                                               absl::FunctionRef<bool()> gone) {
  Lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, Find(job_id));
  run->RequestTrace();
  for (const double deadline = Now() + kTraceSeconds;
       !run->HasTrace() && Now() < deadline && !gone();) {
    changed_.wait_for(lock, Seconds(0.05));
  }
  return run->TakeTrace();
}

absl::StatusOr<ProbeResult> JobCoordinator::Probe(const ProbeRequest& request,
                                                  absl::FunctionRef<bool()> gone) {
  const MemberKey key(request.role(), request.name());
  const auto find = [&]() -> const MemberStatus* {
    for (const MemberRegistry::Entry* entry : scheduler_.Members()) {
      if (MemberKey(entry->member.role(), entry->member.name()) == key) return &entry->member;
    }
    return nullptr;
  };
  Lock lock(mutex_);
  const MemberStatus* member = find();
  if (member == nullptr) return absl::NotFoundError("it is not answering the coordinator");
  if (probes_.contains(key)) return absl::AbortedError("it is being examined already");
  Inquiry& inquiry = probes_[key];
  const absl::Cleanup withdraw = [&] { probes_.erase(key); };
  inquiry.order.set_number(++last_probe_);
  for (const MemberRegistry::Entry* peer : scheduler_.Members()) {
    if (MayDial(*member, peer->member)) *inquiry.order.add_peers() = peer->member;
  }
  if (inquiry.order.peers().empty()) return ProbeResult();
  while (!inquiry.result.has_value()) {
    if (gone()) return absl::CancelledError("the caller has gone");
    if (find() == nullptr) return absl::NotFoundError("it has stopped answering the coordinator");
    changed_.wait_for(lock, Seconds(0.25));
  }
  return *inquiry.result;
}

}  // namespace tandem
