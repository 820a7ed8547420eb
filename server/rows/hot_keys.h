// Finds the keys that most updates touch, from a sample of the ticks. Older samples count for less
// and less, so the choice follows the data. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"

namespace tandem {

class HotKeys {
 public:
  // One tick in 16, which is 6% of the data.
  static bool IsSampled(int64_t tick) { return tick % 16 == 0; }

  // Whether to count that tick's keys. The first few are all counted, for a quick start.
  bool Wants(int64_t tick) const { return !has_chosen_ || IsSampled(tick); }
  void Count(uint64_t key, int updates) { counts_[key] += static_cast<float>(updates); }

  // After each few samples: up to `most` keys, hottest first, if they take clearly more of the
  // updates than those of `current`.
  std::optional<std::vector<uint64_t>> EndSample(absl::Span<const uint64_t> current, int most);

 private:
  absl::flat_hash_map<uint64_t, float> counts_;
  int samples_ = 0;
  bool has_chosen_ = false;
};

}  // namespace tandem
