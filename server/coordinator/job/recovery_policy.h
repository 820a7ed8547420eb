// What the loss of a member costs a job. That depends only on whether the member holds state which
// no other has: a shard the last copy of a range of a table, or a worker its part of a sharded
// model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "server/coordinator/job/failure_detection.h"

namespace tandem {

class RecoveryPolicy {
 public:
  enum class Action : uint8_t {
    // The job goes on without the member, and any chunks or ranges that it has move.
    kGoOn,
    // The member may come back with its state.
    kWait,
    // The job starts again from its last checkpoint.
    kRestart,
    kFail,
  };
  struct Decision {
    Action action;
    // A sentence for the log, or with kWait what the job waits for.
    std::string reason;
  };

  explicit RecoveryPolicy(const Job& job);

  // Whether members of that role never hold such state, so that they may leave or join at any time.
  bool CanReplace(MemberStatus::Role role) const { return role != irreplaceable_role_; }
  // For one of `all` the failures that the members of that plan have now.
  Decision Decide(const MemberFailure& failure, const std::vector<MemberFailure>& all,
                  const Plan& plan) const;

 private:
  // The role that holds such state, if any does, and the words for the member and for the state.
  std::optional<MemberStatus::Role> irreplaceable_role_;
  const char* member_text_ = "";
  const char* state_text_ = "";
};

}  // namespace tandem
