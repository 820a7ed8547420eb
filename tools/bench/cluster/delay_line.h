// A cable that holds every Ethernet frame for a fixed time: two TAP interfaces, and a thread for
// each direction. Unlike netem, it needs no module in the kernel.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"

namespace tandem {

class DelayLine {
 public:
  // An interface to make, and its network namespace.
  struct End {
    std::string space;
    std::string name;
  };

  static absl::StatusOr<std::unique_ptr<DelayLine>> Create(const End& first, const End& second,
                                                           double seconds);
  DelayLine(const DelayLine&) = delete;
  DelayLine& operator=(const DelayLine&) = delete;
  ~DelayLine();

 private:
  DelayLine() = default;
  void Carry(int from, int to, double seconds) const;

  std::array<int, 2> taps_ = {-1, -1};
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tandem
