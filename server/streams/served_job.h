// One job on a shard or a relay. Thread-safe.
#pragma once

#include <memory>

#include "common/membership/task.h"
#include "common/net/stream_server.h"

namespace tandem {

class ServedJob : public StreamEndpoint {
 public:
  // The task's thread: follows the orders until End().
  virtual void Run() = 0;
  // Breaks the streams, and makes Run() return. After that the job no longer uses its TaskHost.
  virtual void End() = 0;

  // As for a Task.
  virtual void Update(const Assignment& assignment) = 0;
  virtual TaskReport Report() const = 0;
};

// Runs the job for as long as the task lives.
std::unique_ptr<Task> NewServerTask(std::shared_ptr<ServedJob> job);

}  // namespace tandem
