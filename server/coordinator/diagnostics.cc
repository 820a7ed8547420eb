#include "server/coordinator/diagnostics.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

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

absl::StatusOr<JobTrace> Diagnostics::Trace(const std::string& job_id,
                                            absl::FunctionRef<bool()> gone) {
  ClusterState::Lock lock = state_->Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_->Find(lock, job_id));
  AttemptState& state = run->state();
  const auto request = [&](uint64_t number) {
    if (std::exchange(state.trace_request, number) != number) run->OnOrdersChanged();
    run->Announce();
  };
  const auto has_answered = [&](int rank) {
    return state.trace_request == 0 ||
           state.members.WorkerReport(rank).trace_request() == state.trace_request;
  };
  if (state.stage == Stage::kTraining) request(run->term().NextNumber());
  for (const double deadline = Now() + kTraceSeconds;
       !std::ranges::all_of(RanksTakingPart(run->plan()), has_answered) && Now() < deadline &&
       !gone();)
    state_->changed().wait_for(lock, Seconds(0.05));
  request(0);
  JobTrace trace;
  for (const auto& [name, spans] : run->traces()) *trace.add_workers() = spans;
  return trace;
}

absl::StatusOr<ProbeResult> Diagnostics::Probe(const ProbeRequest& request,
                                               absl::FunctionRef<bool()> gone) {
  const MemberKey key(request.role(), request.name());
  const auto find = [&]() -> const MemberStatus* {
    for (const MemberRegistry::Entry* entry : state_->scheduler().Members()) {
      if (MemberKey(entry->member.role(), entry->member.name()) == key) return &entry->member;
    }
    return nullptr;
  };
  ClusterState::Lock lock = state_->Acquire();
  const MemberStatus* member = find();
  if (member == nullptr) return absl::NotFoundError("it is not answering the coordinator");
  if (probes_.contains(key)) return absl::AbortedError("it is being examined already");
  OpenProbe& probe = probes_[key];
  const absl::Cleanup withdraw = [&] { probes_.erase(key); };
  probe.order.set_number(++last_probe_);
  for (const MemberRegistry::Entry* peer : state_->scheduler().Members()) {
    if (MayDial(*member, peer->member)) *probe.order.add_peers() = peer->member;
  }
  if (probe.order.peers().empty()) return ProbeResult();
  while (!probe.result.has_value()) {
    if (gone()) return absl::CancelledError("the caller has gone");
    if (find() == nullptr) return absl::NotFoundError("it has stopped answering the coordinator");
    state_->changed().wait_for(lock, Seconds(0.25));
  }
  return *probe.result;
}

void Diagnostics::TakeProbeResult(const MemberReport& report) {
  const auto probe = probes_.find({report.member().role(), report.member().name()});
  if (probe == probes_.end() || probe->second.order.number() != report.probe().number()) return;
  probe->second.result = report.probe();
  state_->changed().notify_all();
}

void Diagnostics::AddProbeOrder(const MemberReport& report, Orders& orders) const {
  const auto probe = probes_.find({report.member().role(), report.member().name()});
  if (probe != probes_.end()) *orders.mutable_probe() = probe->second.order;
}

}  // namespace tandem
