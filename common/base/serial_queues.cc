#include "common/base/serial_queues.h"

#include <chrono>
#include <utility>

namespace tandem {

SerialQueues::~SerialQueues() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return queues_.empty(); });
}

void SerialQueues::Push(const std::string& key, absl::AnyInvocable<void()> task) {
  const std::scoped_lock lock(mutex_);
  const auto [queue, is_new] = queues_.try_emplace(key);
  queue->second.push_back(std::move(task));
  if (!is_new) return;
  std::erase_if(threads_, [](const std::future<void>& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  threads_.push_back(std::async(std::launch::async, &SerialQueues::Drain, this, key));
}

void SerialQueues::Drain(const std::string& key) {
  std::unique_lock lock(mutex_);
  for (auto& queue = queues_.at(key); !queue.empty(); lock.lock()) {
    absl::AnyInvocable<void()> task = std::move(queue.front());
    queue.pop_front();
    lock.unlock();
    task();
  }
  queues_.erase(key);
  drained_.notify_all();
}

}  // namespace tandem
