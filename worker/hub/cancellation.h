// Waits that the caller can cancel.
#pragma once

#include <algorithm>
#include <functional>
#include <thread>

#include "absl/status/status.h"
#include "common/base/clock.h"

namespace tandem::hf {

// Returns true once the work should stop. May be null.
using CancelCheck = std::function<bool()>;

inline absl::Status CheckNotCancelled(const CancelCheck& cancelled) {
  if (cancelled == nullptr || !cancelled()) return absl::OkStatus();
  return absl::CancelledError("the download was cancelled");
}

inline absl::Status SleepUnlessCancelled(double seconds, const CancelCheck& cancelled) {
  const double end = Now() + seconds;
  while (true) {
    const absl::Status status = CheckNotCancelled(cancelled);
    const double left = end - Now();
    if (!status.ok() || left <= 0) return status;
    std::this_thread::sleep_for(Seconds(std::min(left, 0.05)));
  }
}

}  // namespace tandem::hf
