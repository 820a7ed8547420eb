// Time that never jumps, in seconds.
#pragma once

#include <chrono>

namespace tandem {

using Seconds = std::chrono::duration<double>;

// Only differences between two readings mean anything.
inline double Now() { return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// For people and other machines. It may jump.
inline double UnixNow() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace tandem
