// Decides which shards hold each range of a table. It works on the plan alone, and names shards by
// their tickets.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "proto/plan.pb.h"

namespace tandem {

using Tickets = std::set<uint64_t>;

// Cuts the plan's table, if it has one, into a few ranges for each shard, and gives each range its
// primary.
void DealRanges(Plan& plan);

// Whether the plan counts on that shard for a whole copy of some range.
bool HoldsRows(const Plan& plan, uint64_t shard);
// Whether every range has a whole copy on some other shard.
bool RangesSurvive(const Plan& plan, const Tickets& lost);
// By shard: how many ranges it serves.
std::map<uint64_t, int> CountPrimaries(const Plan& plan);
// The fewest whole copies that any range has.
int FewestCopies(const Plan& plan);
bool AllBackupsAreComplete(const Plan& plan);

class RangePlacement {
 public:
  // `new_id` returns a number that it has never returned before.
  RangePlacement(Plan* plan, std::function<uint64_t()> new_id)
      : plan_(plan), new_id_(std::move(new_id)) {}

  // Backups take over from those shards. The ranges must survive that.
  void RemoveShards(const Tickets& lost);
  // Returns whether it has removed any.
  bool RemoveBackups(
      const std::function<bool(const Plan::Range&, const Plan::Range::Backup&)>& is_unwanted);

  struct Limits {
    // Shards that are to get no further copy: those with no room, and those that are stopping.
    Tickets full;
    Tickets stopping;
    // Whether the first shard can keep a backup on the second.
    std::function<bool(uint64_t, uint64_t)> reaches = [](uint64_t /*primary*/, uint64_t /*shard*/) {
      return true;
    };

    bool Accepts(uint64_t shard) const {
      return !full.contains(shard) && !stopping.contains(shard);
    }
  };
  // Takes the next step towards that many `copies` of each range, on different machines if there
  // are several, and an even load. Returns whether the plan has changed.
  bool Improve(int copies, const Limits& limits);

 private:
  // Makes the shard of a complete backup the range's primary, in place of that backup.
  void Promote(Plan::Range& range, uint64_t shard);
  bool FinishMoves();
  bool AddBackups(int copies, const Limits& limits);
  bool StartMoves(const Limits& limits);
  bool BalancePrimaries(const Limits& limits);

  Plan* const plan_;
  const std::function<uint64_t()> new_id_;
};

}  // namespace tandem
