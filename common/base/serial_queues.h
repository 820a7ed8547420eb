// Runs tasks in the background. Tasks with the same key run one at a time, in the order of their
// arrival, and never wait for those of another key. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace tandem {

class SerialQueues {
 public:
  // Waits for all tasks, including those that tasks push meanwhile.
  ~SerialQueues();

  // The task is also destroyed in the background.
  void Push(const std::string& key, absl::AnyInvocable<void()> task);

 private:
  void Drain(const std::string& key);

  std::mutex mutex_;
  std::condition_variable drained_;
  // A key is here, and has a thread, for as long as it has a task that waits or runs.
  std::map<std::string, std::deque<absl::AnyInvocable<void()>>> queues_;
  std::vector<std::future<void>> threads_;
};

}  // namespace tandem
