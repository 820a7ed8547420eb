// Work in the background, of which only the latest matters. One thread calls it.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"

namespace tandem {

// Long work asks this often, and gives up once it returns true.
using Cancelled = std::function<bool()>;

class BackgroundTask {
 public:
  BackgroundTask() = default;
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask() { Cancel(); }

  // Cancels any earlier work first, and waits for that to give up.
  void Start(absl::AnyInvocable<void(const Cancelled&)> work) {
    Cancel();
    cancelled_ = false;
    thread_ = std::thread(std::move(work), Cancelled([this] { return cancelled_.load(); }));
  }

  void Cancel() {
    cancelled_ = true;
    if (thread_.joinable()) thread_.join();
  }

 private:
  std::atomic<bool> cancelled_ = false;
  std::thread thread_;
};

}  // namespace tandem
