#include "server/coordinator/job/failure_detection.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/placement/plan.h"
#include "server/coordinator/job/range_placement.h"

namespace tandem {
namespace {

using Cause = MemberFailure::Cause;
using Fate = MemberRegistry::Fate;

// What the members say of each other.
struct Complaints {
  std::set<uint64_t> unconnected_workers;
  std::map<uint64_t, std::string> refusals;
  std::set<uint64_t> fell_behind;
  // By shard: who has no stream to it, and the error of each that has had none for
  // long.
  std::map<std::string, std::set<int>> outages;
  std::set<std::string> missed_by_relays;
  std::map<std::string, std::map<int, std::string>> lasting;
  // By relay: whether any worker has no stream to it, and by shard the error of a stream on the way
  // there that has been down for long.
  std::set<int> unreached_relays;
  std::map<int, std::map<std::string, std::string>> relay_errors;
};

// Among workers that own chunks: the one with the most cut links, and the error of one of those.
std::map<int, std::string> CutOffPeer(const Plan& plan, const JobMembers& members,
                                      const MemberRegistry& registry, double patience) {
  const auto is_witness = [&](int rank) {
    const MemberKey member(MemberStatus::WORKER, plan.workers(rank).name());
    return members.WorkerReport(rank).generation() == plan.generation() &&
           registry.IsSteady(member) &&
           registry.FateOf(member, plan.workers(rank).incarnation()) == Fate::kAlive;
  };
  // By rank: the errors, and how many of them are of its own calls.
  std::map<int, std::pair<std::vector<std::string>, int>> cuts;
  for (const int rank : RanksTakingPart(plan)) {
    for (const TaskReport::Outage& outage : members.WorkerReport(rank).outages()) {
      const std::optional<int> other = members.RankOf({MemberStatus::WORKER, outage.shard()});
      if (outage.error().empty() || outage.seconds() <= patience || !other.has_value() ||
          !is_witness(rank) || !is_witness(*other) ||
          std::ranges::count(members.WorkerReport(*other).unconnected(),
                             plan.workers(rank).ticket()) == 0) {
        continue;
      }
      cuts[rank].first.insert(cuts[rank].first.begin(), outage.error());
      ++cuts[rank].second;
      cuts[*other].first.push_back(
          absl::StrCat("worker ", plan.workers(rank).name(), " ", outage.error()));
    }
  }
  const auto worst = std::ranges::max_element(cuts, {}, [&](const auto& entry) {
    return std::tuple(entry.second.first.size(), plan.workers(entry.first).standing(),
                      entry.second.second, entry.first);
  });
  if (worst == cuts.end() || !registry.IsSettled()) return {};
  return {{worst->first, worst->second.first[0]}};
}

Complaints Gather(const Plan& plan, const JobMembers& members, double patience) {
  Complaints all;
  // A link counts as cut only if both its ends say so, and both follow the present plan.
  std::set<std::pair<std::string, uint64_t>> missed;
  for (int rank = 0; rank < plan.owners_size(); ++rank) {
    const TaskReport& report = members.ShardReport(rank);
    all.unconnected_workers.insert(report.unconnected().begin(), report.unconnected().end());
    all.refusals.insert(report.refusals().begin(), report.refusals().end());
    if (report.generation() != plan.generation()) continue;
    all.fell_behind.insert(report.fell_behind().begin(), report.fell_behind().end());
    for (const uint64_t ticket : report.unconnected())
      missed.emplace(plan.owners(rank).name(), ticket);
  }
  const auto lasts = [&](const TaskReport& report, const TaskReport::Outage& outage) {
    return report.generation() == plan.generation() && !outage.error().empty() &&
           outage.seconds() > patience;
  };
  for (int relay = 0; relay < plan.relays_size(); ++relay) {
    const TaskReport& report = members.RelayReport(relay);
    all.refusals.insert(report.refusals().begin(), report.refusals().end());
    for (const TaskReport::Outage& outage : report.outages()) {
      all.missed_by_relays.insert(outage.shard());
      if (lasts(report, outage)) all.relay_errors[relay][outage.shard()] = outage.error();
    }
  }
  for (const int rank : RanksTakingPart(plan)) {
    const TaskReport& report = members.WorkerReport(rank);
    all.unconnected_workers.insert(report.unconnected().begin(), report.unconnected().end());
    all.refusals.insert(report.refusals().begin(), report.refusals().end());
    const std::optional<int> relay = RelayOf(plan, rank);
    for (const TaskReport::Outage& outage : report.outages()) {
      if (!outage.relayed()) {
        all.outages[outage.shard()].insert(rank);
        if (lasts(report, outage) && missed.contains({outage.shard(), plan.workers(rank).ticket()}))
          all.lasting[outage.shard()][rank] = outage.error();
      } else if (relay.has_value()) {
        all.unreached_relays.insert(*relay);
        if (lasts(report, outage)) all.relay_errors[*relay].emplace(outage.shard(), outage.error());
      }
    }
  }
  return all;
}

}  // namespace

std::vector<MemberFailure> DetectFailures(const Plan& plan, const JobMembers& members,
                                          const MemberRegistry& registry, double member_timeout,
                                          bool spare_shard) {
  Complaints complaints = Gather(plan, members, member_timeout);
  if (!registry.IsSettled()) {
    complaints.lasting.clear();
    complaints.relay_errors.clear();
  }
  std::vector<MemberFailure> found;
  // Returns whether the member is being heard.
  const auto examine = [&](const MemberKey& member, int rank, uint64_t incarnation,
                           const TaskReport& report, bool unconnected) {
    const auto add = [&](Cause cause, std::string_view what) {
      found.push_back({member, rank, incarnation, cause, absl::StrCat(Describe(member), what),
                       report.bad_input()});
      return false;
    };
    const Fate fate = registry.FateOf(member, incarnation);
    if (report.phase() == TaskReport::FAILED) return add(Cause::kError, ": " + report.error());
    if (fate == Fate::kRestarted) return add(Cause::kEnded, " was restarted");
    if (fate == Fate::kStopped) return add(Cause::kEnded, " was stopped");
    if (fate == Fate::kLongSilent) return add(Cause::kVanished, " has not come back");
    if (fate != Fate::kAlive && unconnected)
      return add(Cause::kVanished, " is silent and has lost its connections");
    if (fate == Fate::kSilent)
      return add(Cause::kSilent, absl::StrCat(" has been silent for ", member_timeout, " s"));
    return fate == Fate::kAlive;
  };

  std::map<int, std::string> cut_off;
  if (WorkersOwn(plan)) cut_off = CutOffPeer(plan, members, registry, member_timeout);
  for (int rank = 0; rank < plan.owners_size(); ++rank) {
    const Plan::Owner& owner = plan.owners(rank);
    const MemberKey member(MemberStatus::SHARD, owner.name());
    const int64_t outages = std::ssize(complaints.outages[owner.name()]);
    const std::map<int, std::string>& lasting = complaints.lasting[owner.name()];
    if (!examine(member, rank, owner.incarnation(), members.ShardReport(rank),
                 outages > 0 || complaints.missed_by_relays.contains(owner.name())) ||
        !registry.IsSteady(member)) {
      for (auto& [relay, errors] : complaints.relay_errors) errors.erase(owner.name());
      continue;
    }
    if (lasting.empty()) continue;
    const bool table_spares_it = !plan.ranges().empty() && RangesSurvive(plan, {owner.ticket()});
    if ((spare_shard || table_spares_it) && outages == std::ssize(RanksTakingPart(plan))) {
      const auto& [worker, error] = *lasting.begin();
      found.push_back({member, rank, owner.incarnation(), Cause::kCutOff,
                       absl::StrCat("worker ", plan.workers(worker).name(), ": ", error)});
    } else {
      cut_off.insert(lasting.begin(), lasting.end());
    }
  }
  for (int rank = 0; rank < plan.relays_size(); ++rank) {
    const Plan::Owner& relay = plan.relays(rank);
    const MemberKey member(MemberStatus::RELAY, relay.name());
    const std::map<std::string, std::string>& errors = complaints.relay_errors[rank];
    if (complaints.refusals.contains(relay.ticket())) {
      found.push_back({member, rank, relay.incarnation(), Cause::kError,
                       "a shard " + complaints.refusals[relay.ticket()]});
    } else if (examine(member, rank, relay.incarnation(), members.RelayReport(rank),
                       complaints.unreached_relays.contains(rank)) &&
               !errors.empty()) {
      found.push_back({member, rank, relay.incarnation(), Cause::kCutOff,
                       absl::StrCat(Describe(member), ": ", errors.begin()->second)});
    }
  }
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    const Plan::Worker& worker = plan.workers(rank);
    const MemberKey member(MemberStatus::WORKER, worker.name());
    if (worker.standing() == Plan::Worker::VACANT) continue;
    const TaskReport& report = members.WorkerReport(rank);
    // A worker that is still loading a checkpoint has not tried to connect.
    const bool unconnected =
        report.generation() != 0 && complaints.unconnected_workers.contains(worker.ticket());
    if (complaints.refusals.contains(worker.ticket())) {
      found.push_back(
          {member, rank, worker.incarnation(), Cause::kError,
           (WorkersOwn(plan) ? "a worker " : "a server ") + complaints.refusals[worker.ticket()]});
    } else if (!examine(member, rank, worker.incarnation(), report, unconnected)) {
      continue;
    } else if (cut_off.contains(rank)) {
      found.push_back({member, rank, worker.incarnation(), Cause::kCutOff,
                       absl::StrCat(Describe(member), ": ", cut_off[rank])});
    } else if (complaints.fell_behind.contains(worker.ticket())) {
      found.push_back({member, rank, worker.incarnation(), Cause::kFellBehind,
                       Describe(member) + " fell behind by more rounds than the shards keep"});
    }
  }
  std::ranges::stable_sort(found, {}, &MemberFailure::cause);
  return found;
}

}  // namespace tandem
