// Several requests to a store at once, since each mostly waits for the network.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace tandem {

// Calls `work` with each index below `count`, on several threads. After an error no call starts.
inline absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> work) {
  constexpr size_t kMostThreads = 16;
  std::atomic<size_t> next = 0;
  const auto run = [&] {
    absl::Status status;
    for (size_t index = 0; status.ok() && (index = next++) < count;) status = work(index);
    if (!status.ok()) next = count;
    return status;
  };
  std::vector<std::future<absl::Status>> threads;
  while (threads.size() + 1 < std::min(count, kMostThreads))
    threads.push_back(std::async(std::launch::async, run));
  absl::Status status = run();
  for (std::future<absl::Status>& thread : threads) status.Update(thread.get());
  return status;
}

}  // namespace tandem
