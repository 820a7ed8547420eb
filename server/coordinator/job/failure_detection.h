// Decides, from the registry and from what a job's members say of each other, which of them the job
// must do without. It changes nothing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/coordinator/cluster/member_registry.h"
#include "server/coordinator/job/job_members.h"

namespace tandem {

struct MemberFailure {
  // The surer that it will not be back, the earlier.
  enum class Cause : uint8_t {
    // It lives, but has failed or broken the protocol.
    kError,
    // It has stopped, or another process has its name.
    kEnded,
    // Its connections have closed, or it has been silent for very long.
    kVanished,
    kSilent,
    // It lives, but a link between a worker and an owner does not.
    kCutOff,
    // It lives, but cannot keep up with the rounds.
    kFellBehind,
  };

  MemberKey member;
  int rank;
  uint64_t incarnation;
  Cause cause;
  // A sentence that names it.
  std::string reason;
  bool bad_input = false;
};

// In the order of their causes. With `spare_shard`, one that no worker reaches is blamed for that,
// and otherwise the workers are. A relay is blamed for any cut link of its own. Of workers that are
// cut off from each other, one is blamed at a time.
std::vector<MemberFailure> DetectFailures(const Plan& plan, const JobMembers& members,
                                          const MemberRegistry& registry, double member_timeout,
                                          bool spare_shard);

}  // namespace tandem
