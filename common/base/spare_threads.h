// Threads that take work only while one of them is idle, so that a caller who is turned away can do
// the work itself, and none queues up. Each starts when it is first needed. One thread at a time
// calls it.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/queue.h"

namespace tandem {

class SpareThreads {
 public:
  explicit SpareThreads(int most) : most_(most) {}
  SpareThreads(const SpareThreads&) = delete;
  SpareThreads& operator=(const SpareThreads&) = delete;
  // Waits for the work that has begun, and drops any other.
  ~SpareThreads() { queue_.Close(); }

  bool TryRun(std::function<void()> work) {
    if (busy_ >= most_) return false;
    if (++busy_ > std::ssize(threads_)) {
      threads_.emplace_back([this] {
        while (const std::optional<std::function<void()>> next = queue_.Pop()) {
          (*next)();
          --busy_;
        }
      });
    }
    queue_.Push(std::move(work));
    return true;
  }

 private:
  const int most_;
  std::atomic<int> busy_ = 0;
  Queue<std::function<void()>> queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem
