// The pushes of several senders, until all have passed their tick. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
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

  explicit TickQueue(const std::vector<int>& senders) {
    for (const int sender : senders) {
      passed_[sender] = 0;
      all_passed_.insert(0);
    }
  }

  // The sender has no further part in the ticks before this one.
  int64_t passed(int sender) const { return passed_.at(sender); }
  int64_t passed_by_all() const { return all_passed_.empty() ? 0 : *all_passed_.begin(); }
  void Pass(int sender, int64_t ticks) {
    if (ticks <= passed(sender)) return;
    auto node = all_passed_.extract(std::exchange(passed_.at(sender), ticks));
    node.value() = ticks;
    all_passed_.insert(std::move(node));
  }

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
  // More than a worker may have to send again: the staleness, and the ticks that backups may lag.
  static constexpr size_t kMostOpenTicks = 1024;

  std::map<int, int64_t> passed_;
  std::multiset<int64_t> all_passed_;
  std::map<int64_t, Pushes> open_;
};

}  // namespace tandem
