// What all of one coordinator's state machines share: the time, and numbers that no other gives
// out.
#pragma once

#include <cstdint>

namespace tandem {

struct Term {
  // Above all that it or any earlier coordinator of the store has returned.
  uint64_t NextNumber() {
    ++count;
    return LastNumber();
  }
  uint64_t LastNumber() const { return epoch << 32 | count; }
  bool Issued(uint64_t number) const { return number >> 32 == epoch; }

  uint64_t epoch = 1;
  double member_timeout = 5;
  // Of the event in hand, on a clock that never jumps, and what makes that Unix time.
  double now = 0;
  double unix_offset = 0;
  uint32_t count = 0;
  // The coordinator has been told to stop.
  bool stopping = false;
};

}  // namespace tandem
