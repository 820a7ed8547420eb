// What the coordinator asks its members on a user's behalf: traces, and probes of their links.
// Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "server/coordinator/cluster_state.h"

namespace tandem {

class Diagnostics {
 public:
  explicit Diagnostics(ClusterState* state)
      : state_(state), last_probe_(state->leadership().epoch() << 32) {}

  // Each waits for the members' answers, unless the caller has `gone`.
  absl::StatusOr<JobTrace> Trace(const std::string& job_id, absl::FunctionRef<bool()> gone);
  absl::StatusOr<ProbeResult> Probe(const ProbeRequest& request, absl::FunctionRef<bool()> gone);

  // For each heartbeat, with the state's lock held.
  void TakeProbeResult(const MemberReport& report);
  void AddProbeOrder(const MemberReport& report, Orders& orders) const;

 private:
  struct OpenProbe {
    ProbeOrder order;
    std::optional<ProbeResult> result;
  };

  ClusterState* const state_;
  // Under the state's lock.
  std::map<MemberKey, OpenProbe> probes_;
  uint64_t last_probe_;
};

}  // namespace tandem
