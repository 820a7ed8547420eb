// A shard's hot sets: the keys that relays sum and cache, which frames name by rank. It chooses
// them from the pushes, and replaces the set once all relayed workers use the present one. Not
// thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "proto/plan.pb.h"
#include "proto/rows.pb.h"
#include "server/rows/hot_keys.h"

namespace tandem {

class HotSets {
 public:
  // Call it before all else, and for each later plan. A set may have that many keys.
  void Regroup(const Plan& plan, int most_keys);
  // 0 until there is one.
  uint32_t number() const { return number_; }
  HotSet Present() const;

  // Replaces the list's ranks with their keys. Returns false if it names what no set has.
  bool NameByKeys(RowList& list) const;
  // Takes note of a worker's or a relay's push, whose lists are named by keys. Returns whether
  // there is a new set.
  bool Observe(const RowPush& push, bool from_relay);

 private:
  void Sample(const RowPush& push, bool from_relay);

  int most_keys_ = 0;
  HotKeys hot_keys_;
  // The last two, by number.
  std::map<uint32_t, std::vector<uint64_t>> sets_{{0, {}}};
  uint32_t number_ = 0;
  // A better set, which waits until all use the present one.
  std::optional<std::vector<uint64_t>> next_;

  size_t workers_ = 0;
  size_t relayed_workers_ = 0;
  // A sample is as many of the workers' pushes as there are workers.
  size_t pushes_in_sample_ = 0;
  // The ranks of which a push by the present set has come. None by an earlier set is then on its
  // way.
  std::set<int> up_to_date_;
};

}  // namespace tandem
