// The pushes of several senders, until all have passed their tick. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/base/status.h"
#include "proto/rows.pb.h"

namespace tandem {

class TickQueue {
 public:
  // By sender.
  using Pushes = std::map<int, RowPush>;

  // Pushes for the ticks before `first` are no longer wanted.
  TickQueue(const std::vector<int>& senders, int64_t first) {
    for (const int sender : senders) passed_[sender] = first;
  }

  // The sender has no further part in the ticks before this one.
  int64_t passed(int sender) const { return passed_.at(sender); }
  int64_t passed_by_all() const {
    return std::ranges::min_element(passed_, {}, [](const auto& entry) { return entry.second; })
        ->second;
  }
  void Pass(int sender, int64_t ticks) { passed_.at(sender) = std::max(passed(sender), ticks); }

  // A repeat changes nothing.
  absl::Status Add(int sender, RowPush push) {
    const int64_t tick = push.tick();
    if (tick < passed(sender)) return absl::OkStatus();
    if (tick > int64_t{1} << 60 || open_.size() > kMostOpenTicks)
      return Invalid("it is too far ahead");
    Pass(sender, tick + 1);
    open_[tick][sender] = std::move(push);
    return absl::OkStatus();
  }

  // By tick.
  const std::map<int64_t, Pushes>& open() const { return open_; }
  // The first tick that has any push, if all have passed it.
  std::optional<int64_t> FirstComplete() const {
    if (open_.empty() || open_.begin()->first >= passed_by_all()) return std::nullopt;
    return open_.begin()->first;
  }
  // The pushes of that tick. Any earlier ones are dropped.
  Pushes Take(int64_t tick) {
    Pushes pushes = std::move(open_[tick]);
    open_.erase(open_.begin(), open_.upper_bound(tick));
    return pushes;
  }

 private:
  // Several times the largest staleness.
  static constexpr size_t kMostOpenTicks = 512;

  std::map<int, int64_t> passed_;
  std::map<int64_t, Pushes> open_;
};

}  // namespace tandem
