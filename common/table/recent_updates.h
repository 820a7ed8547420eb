// Counts how many of the last few updates have touched each key. Those are the updates that a stale
// gradient has not seen. Keys share counters, so a count may be a little high.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/types/span.h"
#include "kernels/ops/portable.h"

namespace tandem {

class RecentUpdates {
 public:
  // It looks back over that many `updates`. `counters` is a power of two.
  RecentUpdates(int updates, size_t counters)
      : updates_(updates), counts_(updates > 0 ? counters : 1) {}

  void Prefetch(uint64_t key) const { __builtin_prefetch(&counts_[PlaceOf(key)]); }
  int CountOf(uint64_t key) const { return std::min<int>(counts_[PlaceOf(key)], updates_); }

  void Add(absl::Span<const uint64_t> keys) {
    if (updates_ == 0) return;
    std::vector<uint32_t>& places = window_.emplace_back();
    places.reserve(keys.size());
    for (const uint64_t key : keys) ++counts_[places.emplace_back(PlaceOf(key))];
    if (std::ssize(window_) <= updates_) return;
    for (const uint32_t place : window_.front()) --counts_[place];
    window_.pop_front();
  }

 private:
  uint32_t PlaceOf(uint64_t key) const { return ops::Mix64(key) & (counts_.size() - 1); }

  int updates_;
  std::vector<uint16_t> counts_;
  std::deque<std::vector<uint32_t>> window_;
};

}  // namespace tandem
