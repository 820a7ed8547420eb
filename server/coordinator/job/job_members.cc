#include "server/coordinator/job/job_members.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

template <typename Members>
std::optional<int> IndexOf(const Members& members, const std::string& name) {
  for (int i = 0; i < members.size(); ++i) {
    if (members[i].name() == name) return i;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> JobMembers::RankOf(const MemberKey& member) const {
  return member.first == MemberStatus::WORKER ? IndexOf(plan_->workers(), member.second)
                                              : IndexOf(Servers(member.first), member.second);
}

uint64_t JobMembers::TicketOf(MemberStatus::Role role, int rank) const {
  return role == MemberStatus::WORKER ? plan_->workers(rank).ticket()
                                      : Servers(role)[rank].ticket();
}

uint64_t JobMembers::IncarnationOf(MemberStatus::Role role, int rank) const {
  return role == MemberStatus::WORKER ? plan_->workers(rank).incarnation()
                                      : Servers(role)[rank].incarnation();
}

bool JobMembers::Take(const MemberKey& member, const TaskReport& report) {
  const std::optional<int> rank = RankOf(member);
  if (!rank.has_value() || report.ticket() != TicketOf(member.first, *rank)) return false;
  reports_[report.ticket()] = report;
  return true;
}

const TaskReport& JobMembers::ReportOf(uint64_t ticket) const {
  const auto found = reports_.find(ticket);
  return found == reports_.end() ? TaskReport::default_instance() : found->second;
}

int64_t JobMembers::LagOf(int rank) const {
  if (WorkersOwn(*plan_) || plan_->chunks().empty()) return 0;
  const auto& lags = ShardReport(ControllerOf(*plan_)).lags();
  const auto found = lags.find(plan_->workers(rank).ticket());
  return found == lags.end() ? 0 : found->second;
}

std::vector<TaskReport> JobMembers::WorkerReports() const {
  std::vector<TaskReport> reports;
  for (const Plan::Worker& worker : plan_->workers()) reports.push_back(ReportOf(worker.ticket()));
  return reports;
}

std::string JobMembers::Before(TaskReport::Phase phase, MemberStatus::Role role) const {
  std::vector<std::string> names;
  if (role == MemberStatus::WORKER) {
    for (const int rank : RanksTakingPart(*plan_)) {
      if (WorkerReport(rank).phase() < phase) names.push_back(plan_->workers(rank).name());
    }
  } else {
    for (const Plan::Owner& owner : plan_->owners()) {
      if (ReportOf(owner.ticket()).phase() < phase) names.push_back(owner.name());
    }
  }
  return absl::StrJoin(names, ", ");
}

int JobMembers::Count(Plan::Worker::Standing standing) const {
  return static_cast<int>(std::ranges::count(plan_->workers(), standing, &Plan::Worker::standing));
}

std::optional<int> JobMembers::FirstHolder() const {
  const auto found =
      std::ranges::find(plan_->workers(), Plan::Worker::HOLDER, &Plan::Worker::standing);
  if (found == plan_->workers().end()) return std::nullopt;
  return static_cast<int>(found - plan_->workers().begin());
}

void JobMembers::AddWorker(const MemberRegistry::Entry& entry, Plan::Worker::Standing standing,
                           uint64_t ticket) {
  const auto free =
      std::ranges::find(*plan_->mutable_workers(), Plan::Worker::VACANT, &Plan::Worker::standing);
  Plan::Worker& worker = free == plan_->mutable_workers()->end() ? *plan_->add_workers() : *free;
  worker.set_name(entry.member.name());
  worker.set_incarnation(entry.incarnation);
  worker.set_standing(standing);
  worker.set_ticket(ticket);
  worker.set_site(entry.member.site());
  worker.set_processes(entry.member.guest().processes());
  *worker.mutable_addresses() = entry.member.addresses();
  *worker.mutable_links() = entry.member.links();
}

void JobMembers::RemoveWorker(int rank) {
  reports_.erase(plan_->workers(rank).ticket());
  plan_->mutable_workers(rank)->Clear();
  SetStanding(rank, Plan::Worker::VACANT);
}

Plan::Owner JobMembers::OwnerFrom(const MemberRegistry::Entry& entry, uint64_t ticket) {
  Plan::Owner owner;
  owner.set_name(entry.member.name());
  *owner.mutable_addresses() = entry.member.addresses();
  owner.set_incarnation(entry.incarnation);
  owner.set_ticket(ticket);
  owner.set_site(entry.member.site());
  return owner;
}

void JobMembers::RemoveRelay(int rank) {
  reports_.erase(plan_->relays(rank).ticket());
  plan_->mutable_relays()->DeleteSubrange(rank, 1);
}

void JobMembers::ReplaceOwners(const std::vector<Plan::Owner>& owners) {
  for (const Plan::Owner& old : plan_->owners()) {
    if (std::ranges::find(owners, old.ticket(), &Plan::Owner::ticket) == owners.end())
      reports_.erase(old.ticket());
  }
  MoveChunks(owners, *plan_);
}

}  // namespace tandem
