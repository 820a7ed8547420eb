// The members of one attempt at a job: the plan that names them, and their latest reports. It only
// keeps the two in step. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "server/coordinator/cluster/member_registry.h"

namespace tandem {

class JobMembers {
 public:
  // `plan` must outlive it.
  explicit JobMembers(Plan* plan) : plan_(plan) {}

  // The member's index among the plan's workers, owners or relays; its ticket; its process.
  std::optional<int> RankOf(const MemberKey& member) const;
  uint64_t TicketOf(MemberStatus::Role role, int rank) const;
  uint64_t IncarnationOf(MemberStatus::Role role, int rank) const;
  // Whether the report is of the member's present stay. Only then is it kept.
  bool Take(const MemberKey& member, const TaskReport& report);

  // Empty until the member has reported.
  const TaskReport& WorkerReport(int rank) const { return ReportOf(plan_->workers(rank).ticket()); }
  const TaskReport& ShardReport(int rank) const { return ReportOf(plan_->owners(rank).ticket()); }
  const TaskReport& RelayReport(int rank) const { return ReportOf(plan_->relays(rank).ticket()); }
  // How many rounds that worker is behind, as the controller's shard last said.
  int64_t LagOf(int rank) const;
  std::vector<TaskReport> WorkerReports() const;
  // Of those who take part: the names of those who have not reached `phase`.
  std::string Before(TaskReport::Phase phase, MemberStatus::Role role) const;

  int Count(Plan::Worker::Standing standing) const;
  // Those with a rank, whatever their standing.
  int workers() const { return plan_->workers_size() - Count(Plan::Worker::VACANT); }
  std::optional<int> FirstHolder() const;

  // It takes the lowest free rank.
  void AddWorker(const MemberRegistry::Entry& entry, Plan::Worker::Standing standing,
                 uint64_t ticket);
  void RemoveWorker(int rank);
  void SetStanding(int rank, Plan::Worker::Standing standing) {
    plan_->mutable_workers(rank)->set_standing(standing);
  }
  static Plan::Owner OwnerFrom(const MemberRegistry::Entry& entry, uint64_t ticket);
  void ReplaceOwners(const std::vector<Plan::Owner>& owners);
  void RemoveRelay(int rank);

 private:
  const TaskReport& ReportOf(uint64_t ticket) const;
  const google::protobuf::RepeatedPtrField<Plan::Owner>& Servers(MemberStatus::Role role) const {
    return role == MemberStatus::RELAY ? plan_->relays() : plan_->owners();
  }

  Plan* plan_;
  // By ticket.
  std::map<uint64_t, TaskReport> reports_;
};

}  // namespace tandem
