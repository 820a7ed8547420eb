#include "server/shard/table/hot_sets.h"

#include <algorithm>
#include <utility>

#include "common/placement/plan.h"

namespace tandem {

void HotSets::Regroup(const Plan& plan, int most_keys) {
  // A shard's share falls as others join. Workers and relays are told the set anew.
  most_keys_ = most_keys;
  next_.reset();
  for (auto& [number, keys] : sets_) keys.resize(std::min<size_t>(keys.size(), most_keys));
  const std::vector<int> ranks = RanksTakingPart(plan);
  workers_ = ranks.size();
  relayed_workers_ =
      std::ranges::count_if(ranks, [&](int rank) { return RelayOf(plan, rank).has_value(); });
  up_to_date_.clear();
}

HotSet HotSets::Present() const {
  HotSet set;
  set.set_number(number_);
  set.mutable_keys()->Assign(sets_.at(number_).begin(), sets_.at(number_).end());
  return set;
}

bool HotSets::NameByKeys(RowList& list) const {
  if (list.ranks().empty()) return true;
  const auto set = sets_.find(list.hot_set());
  if (set == sets_.end() || std::ranges::max(list.ranks()) >= set->second.size()) return false;
  for (const uint32_t rank : list.ranks()) list.add_keys(set->second[rank]);
  list.clear_ranks();
  return true;
}

void HotSets::Sample(const RowPush& push, bool from_relay) {
  for (const RowList& list : push.lists()) {
    for (int i = 0; i < list.keys_size(); ++i) {
      const bool counted = i < std::ssize(list.counts());
      hot_keys_.Count(list.keys(i), counted ? static_cast<uint8_t>(list.counts()[i]) : 1);
    }
  }
  if (from_relay || ++pushes_in_sample_ < workers_) return;
  pushes_in_sample_ = 0;
  if (auto better = hot_keys_.EndSample(sets_.at(number_), most_keys_)) next_ = std::move(better);
}

bool HotSets::Observe(const RowPush& push, bool from_relay) {
  if (relayed_workers_ == 0) return false;
  if (hot_keys_.Wants(push.tick())) Sample(push, from_relay);
  for (const RowList& list : push.lists()) {
    if (!from_relay || list.hot_set() != number_) continue;
    for (const RowList::Source& source : list.sources()) up_to_date_.insert(source.rank());
  }
  if (!next_.has_value() || (number_ != 0 && up_to_date_.size() < relayed_workers_)) return false;
  sets_.erase(number_ - 1);
  sets_[++number_] = *std::exchange(next_, std::nullopt);
  up_to_date_.clear();
  return true;
}

}  // namespace tandem
