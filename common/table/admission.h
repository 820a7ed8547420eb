// Counts the keys that have no row yet, in a fixed number of bytes. It is a count-min sketch, so it
// may admit a key early. Old counts fade, so that it never fills up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/ops/portable.h"

namespace tandem {

class Admission {
 public:
  Admission(int threshold, size_t bytes)
      : threshold_(threshold), counts_(threshold > 1 ? bytes : 0) {}

  size_t bytes() const { return counts_.size(); }
  bool admits_all() const { return counts_.empty(); }

  // Counts the key, and returns whether it has now come often enough.
  bool Admit(uint64_t key) {
    if (admits_all()) return true;
    uint8_t& a = counts_[ops::SubSeed(key, 0) % counts_.size()];
    uint8_t& b = counts_[ops::SubSeed(key, 1) % counts_.size()];
    const int count = std::min(a, b) + 1;
    if (count >= threshold_) return true;
    a = std::max<int>(a, count);
    b = std::max<int>(b, count);
    if (++counted_ > counts_.size() / 16 * (threshold_ - 1)) {
      for (uint8_t& each : counts_) each /= 2;
      counted_ /= 2;
    }
    return false;
  }

 private:
  int threshold_;
  std::vector<uint8_t> counts_;
  size_t counted_ = 0;
};

}  // namespace tandem
