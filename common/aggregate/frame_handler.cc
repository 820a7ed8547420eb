#include "common/aggregate/frame_handler.h"

#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

absl::Status CheckOpen(const Plan& plan, int owner, const Open& open) {
  if (open.owner() != OwnerName(plan, owner))
    return Invalid("this address leads to ", DescribeOwner(plan, owner));
  if (open.generation() != plan.generation())
    return absl::UnavailableError("it follows another plan of that job");
  const int rank = open.rank();
  const bool known =
      rank >= 0 &&
      (open.from_relay()
           ? rank < plan.relays_size() && plan.relays(rank).incarnation() == open.incarnation()
           : rank < plan.workers_size() && TakesPart(plan.workers(rank)) &&
                 plan.workers(rank).incarnation() == open.incarnation());
  return known ? absl::OkStatus()
               : Invalid("the job is not expecting that ", open.from_relay() ? "relay" : "worker");
}

std::vector<int> RelayHandler::Context::ranks() const { return RanksOfRelay(plan, relay); }

absl::Status RelayHandler::Context::Check(const Open& open) const {
  RETURN_IF_ERROR(CheckOpen(plan, owner, open));
  return !open.from_relay() && RelayOf(plan, open.rank()) == relay
             ? absl::OkStatus()
             : Invalid("this relay serves another site");
}

}  // namespace tandem
