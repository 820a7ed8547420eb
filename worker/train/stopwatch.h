// Where a worker's time goes. It is told the time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace tandem {

struct Stopwatch {
  // It stands from the start of an evaluation to the next step or push.
  void Start(double now) { running_since = running_since.value_or(now); }
  void Stop(double now) {
    earlier = Training(now);
    running_since.reset();
  }
  double Training(double now) const { return earlier + now - running_since.value_or(now); }

  void OnRound(double now) {
    constexpr double kStall = 0.5;
    if (last_round.has_value()) {
      const double gap = now - *last_round;
      const double usual = usual_gap.value_or(gap);
      if (gap > usual + kStall) {
        ++stalls;
        last_stall = gap - usual;
        stalled += last_stall;
      }
      usual_gap = 0.8 * usual + 0.2 * std::min(gap, usual + kStall);
    }
    last_round = now;
  }
  // Time that was spent on something else, and is no stall.
  void Excuse(double seconds) {
    if (last_round.has_value()) *last_round += seconds;
  }

  std::optional<double> running_since;
  double earlier = 0;
  // The part of Training() in which it waited for replies, and the part before it took part.
  double waiting = 0;
  double inherited = 0;
  std::optional<double> last_round;
  std::optional<double> usual_gap;
  int64_t stalls = 0;
  double last_stall = 0;
  double stalled = 0;
};

}  // namespace tandem
