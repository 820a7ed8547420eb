#include "server/coordinator/job/range_placement.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "kernels/ops/portable.h"

namespace tandem {
namespace {

using Backup = Plan::Range::Backup;

// Twelve split evenly between 1, 2, 3, 4 or 6 shards.
constexpr int kFewestRanges = 12;
constexpr int kFewestRangesOfShard = 4;

std::vector<uint64_t> HoldersOf(const Plan::Range& range) {
  std::vector<uint64_t> holders = {range.primary()};
  for (const Backup& backup : range.backups()) holders.push_back(backup.shard());
  return holders;
}

template <typename Predicate>
bool EraseBackups(Plan::Range& range, Predicate predicate) {
  auto& backups = *range.mutable_backups();
  const int before = backups.size();
  backups.erase(std::remove_if(backups.begin(), backups.end(), predicate), backups.end());
  return backups.size() < before;
}

void EraseBackupOn(Plan::Range& range, uint64_t shard) {
  EraseBackups(range, [=](const Backup& backup) { return backup.shard() == shard; });
}

// The copies that each shard holds, and what one more would cost it.
class ShardLoads {
 public:
  // Compared in this order: the range's other copies on the same machine, the shard's copies, and
  // those among them of the same primary, so that a lost shard's work spreads.
  using Cost = std::tuple<int64_t, int, int>;

  explicit ShardLoads(const Plan& plan) {
    for (const Plan::Owner& owner : plan.owners()) {
      const std::string address = owner.addresses().empty() ? "" : owner.addresses(0);
      shards_[owner.ticket()].machine = address.substr(0, address.rfind(':'));
    }
    for (const Plan::Range& range : plan.ranges()) {
      for (const uint64_t holder : HoldersOf(range)) Count(range, holder, 1);
    }
  }

  void Count(const Plan::Range& range, uint64_t shard, int copies) {
    shards_.at(shard).copies += copies;
    shards_.at(shard).by_primary[range.primary()] += copies;
  }

  // Of a copy of the range on `shard`, if `leaving` gives up its own.
  Cost CostOf(const Plan::Range& range, uint64_t shard, uint64_t leaving) {
    Shard& own = shards_.at(shard);
    const auto is_neighbour = [&](uint64_t holder) {
      return holder != leaving && shards_.at(holder).machine == own.machine;
    };
    return {std::ranges::count_if(HoldersOf(range), is_neighbour),
            own.copies + (shard == leaving ? 0 : 1), own.by_primary[range.primary()]};
  }

  // The cheapest shard for a new copy of the range.
  std::optional<uint64_t> Choose(const Plan::Range& range, uint64_t leaving,
                                 const RangePlacement::Limits& limits) {
    const std::vector<uint64_t> holders = HoldersOf(range);
    std::optional<std::pair<Cost, uint64_t>> best;
    for (const auto& [shard, load] : shards_) {
      if (std::ranges::count(holders, shard) > 0 || !limits.Accepts(shard) ||
          !limits.reaches(range.primary(), shard))
        continue;
      const std::pair choice(CostOf(range, shard, leaving), shard);
      best = std::min(best.value_or(choice), choice);
    }
    return best.has_value() ? std::optional(best->second) : std::nullopt;
  }

 private:
  struct Shard {
    std::string machine;
    int copies = 0;
    std::map<uint64_t, int> by_primary;
  };

  std::map<uint64_t, Shard> shards_;
};

}  // namespace

void DealRanges(Plan& plan) {
  if (!plan.layout().has_table()) return;
  const int shards = plan.owners_size();
  const int ranges = shards * std::max(ops::DivideUp(kFewestRanges, shards), kFewestRangesOfShard);
  for (int range = 0; range < ranges; ++range)
    plan.add_ranges()->set_primary(plan.owners(range % shards).ticket());
}

bool HoldsRows(const Plan& plan, uint64_t shard) {
  const auto is_whole_there = [=](const Backup& backup) {
    return backup.complete() && backup.shard() == shard;
  };
  return std::ranges::any_of(plan.ranges(), [&](const Plan::Range& range) {
    return range.primary() == shard || std::ranges::any_of(range.backups(), is_whole_there);
  });
}

bool RangesSurvive(const Plan& plan, const Tickets& lost) {
  const auto stays = [&](const Backup& backup) {
    return backup.complete() && !lost.contains(backup.shard());
  };
  // A record of release 0.2 lists no ranges, and its table has one copy.
  if (plan.layout().has_table() && plan.ranges().empty()) return lost.empty();
  return std::ranges::all_of(plan.ranges(), [&](const Plan::Range& range) {
    return !lost.contains(range.primary()) || std::ranges::any_of(range.backups(), stays);
  });
}

std::map<uint64_t, int> CountPrimaries(const Plan& plan) {
  std::map<uint64_t, int> counts;
  for (const Plan::Range& range : plan.ranges()) ++counts[range.primary()];
  return counts;
}

int FewestCopies(const Plan& plan) {
  int64_t fewest = plan.owners_size();
  for (const Plan::Range& range : plan.ranges())
    fewest = std::min(fewest, 1 + std::ranges::count_if(range.backups(), &Backup::complete));
  return static_cast<int>(fewest);
}

bool AllBackupsAreComplete(const Plan& plan) {
  return std::ranges::all_of(plan.ranges(), [](const Plan::Range& range) {
    return std::ranges::all_of(range.backups(), &Backup::complete);
  });
}

// Another primary cannot go on with a backup that is half filled, so that starts again.
void RangePlacement::Promote(Plan::Range& range, uint64_t shard) {
  EraseBackupOn(range, shard);
  range.set_primary(shard);
  for (Backup& backup : *range.mutable_backups()) {
    if (!backup.complete()) backup.set_id(new_id_());
  }
}

void RangePlacement::RemoveShards(const Tickets& lost) {
  RemoveBackups([&](const Plan::Range& /*range*/, const Backup& backup) {
    return lost.contains(backup.shard());
  });
  std::map<uint64_t, int> served = CountPrimaries(*plan_);
  for (Plan::Range& range : *plan_->mutable_ranges()) {
    if (!lost.contains(range.primary())) continue;
    for (Backup& backup : *range.mutable_backups()) backup.clear_replaces();
    const uint64_t successor = std::ranges::min(range.backups(), {}, [&](const Backup& backup) {
                                 return std::pair(!backup.complete(), served[backup.shard()]);
                               }).shard();
    Promote(range, successor);
    ++served[successor];
  }
}

bool RangePlacement::RemoveBackups(
    const std::function<bool(const Plan::Range&, const Backup&)>& is_unwanted) {
  bool any = false;
  for (Plan::Range& range : *plan_->mutable_ranges()) {
    if (!EraseBackups(range, [&](const Backup& backup) { return is_unwanted(range, backup); }))
      continue;
    any = true;
    // A copy that was to replace another now takes the place of the one that has gone.
    for (Backup& backup : *range.mutable_backups()) backup.clear_replaces();
  }
  return any;
}

// Every change of the plan stops the job for a moment, so most wait until all backups are filled.
bool RangePlacement::Improve(int copies, const Limits& limits) {
  const bool settled = AllBackupsAreComplete(*plan_);
  const bool moved = settled && FinishMoves();
  // Where memory is short, a shard with room first takes its share of the rows themselves.
  if (!limits.full.empty() && (!settled || StartMoves(limits))) return settled;
  if (AddBackups(copies, limits)) return true;
  return (settled && (StartMoves(limits) || BalancePrimaries(limits))) || moved;
}

bool RangePlacement::FinishMoves() {
  bool any = false;
  for (Plan::Range& range : *plan_->mutable_ranges()) {
    const auto moving = std::ranges::find_if(*range.mutable_backups(), &Backup::replaces);
    if (moving == range.mutable_backups()->end()) continue;
    const uint64_t leaving = moving->replaces();
    moving->clear_replaces();
    leaving == range.primary() ? Promote(range, moving->shard()) : EraseBackupOn(range, leaving);
    any = true;
  }
  return any;
}

bool RangePlacement::AddBackups(int copies, const Limits& limits) {
  ShardLoads loads(*plan_);
  bool any = false;
  for (Plan::Range& range : *plan_->mutable_ranges()) {
    while (1 + range.backups_size() < copies) {
      const std::optional<uint64_t> shard = loads.Choose(range, /*leaving=*/0, limits);
      if (!shard.has_value()) break;
      Backup& backup = *range.add_backups();
      backup.set_shard(*shard);
      backup.set_id(new_id_());
      loads.Count(range, *shard, 1);
      any = true;
    }
  }
  return any;
}

// A move lowers the first two parts of the cost, so moves come to an end.
bool RangePlacement::StartMoves(const Limits& limits) {
  ShardLoads loads(*plan_);
  bool any = false;
  for (Plan::Range& range : *plan_->mutable_ranges()) {
    const auto cost = [&](uint64_t shard, uint64_t leaving) {
      const auto [neighbours, copies, of_primary] = loads.CostOf(range, shard, leaving);
      return std::pair(neighbours, copies);
    };
    const uint64_t from =
        std::ranges::max(HoldersOf(range), {}, [&](uint64_t shard) { return cost(shard, shard); });
    const std::optional<uint64_t> to = loads.Choose(range, from, limits);
    if (!to.has_value() || cost(*to, from) >= cost(from, from)) continue;
    Backup& backup = *range.add_backups();
    backup.set_shard(*to);
    backup.set_id(new_id_());
    backup.set_replaces(from);
    loads.Count(range, *to, 1);
    loads.Count(range, from, -1);
    any = true;
  }
  return any;
}

// A primary and its backup trade roles, which moves no row.
bool RangePlacement::BalancePrimaries(const Limits& limits) {
  std::map<uint64_t, int> served = CountPrimaries(*plan_);
  bool any = false;
  for (Plan::Range& range : *plan_->mutable_ranges()) {
    const uint64_t from = range.primary();
    for (Backup& backup : *range.mutable_backups()) {
      const uint64_t to = backup.shard();
      if (served[from] - served[to] < 2 || !limits.Accepts(to) || !limits.reaches(to, from))
        continue;
      range.set_primary(to);
      backup.set_shard(from);
      backup.set_id(new_id_());
      --served[from];
      ++served[to];
      any = true;
      break;
    }
  }
  return any;
}

}  // namespace tandem
