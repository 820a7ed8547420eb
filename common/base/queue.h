// A queue between threads. It has no bound of its own: the protocol limits what is in flight.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace tandem {

template <typename T>
class Queue {
 public:
  // Does nothing once the queue is closed.
  void Push(T item) {
    {
      const std::scoped_lock lock(mutex_);
      if (closed_) return;
      items_.push_back(std::move(item));
    }
    changed_.notify_one();
  }

  // Returns nothing if the queue is closed, or stays empty for `seconds`.
  std::optional<T> Pop(std::optional<double> seconds = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto ready = [this] { return closed_ || !items_.empty(); };
    if (!seconds.has_value()) {
      changed_.wait(lock, ready);
    } else if (*seconds > 0) {
      changed_.wait_for(lock, std::chrono::duration<double>(*seconds), ready);
    }
    if (items_.empty()) return std::nullopt;
    std::optional<T> item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  // Drops what is queued and wakes all who wait.
  void Close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    items_.clear();
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  bool closed_ = false;
};

}  // namespace tandem
