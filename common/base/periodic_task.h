// Calls a function at a fixed interval, on a thread of its own, until it is destroyed.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "common/base/clock.h"

namespace tandem {

class PeriodicTask {
 public:
  PeriodicTask(double seconds, std::function<void()> work)
      : thread_([seconds, work = std::move(work)](const std::stop_token& stop) {
          std::mutex mutex;
          std::condition_variable_any stopped;
          std::unique_lock lock(mutex);
          while (!stopped.wait_for(lock, stop, Seconds(seconds),
                                   [&] { return stop.stop_requested(); }))
            work();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace tandem
