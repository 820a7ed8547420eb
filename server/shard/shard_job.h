// One job on a shard: an Owner with a lock around it, and a stream for each worker. Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "common/base/queue.h"
#include "common/net/task.h"
#include "common/sync/owner.h"

namespace tandem {

// A shard's end of a worker's stream. One thread may read while another writes.
class WorkerStream {
 public:
  virtual ~WorkerStream() = default;

  // Both return false once the stream is broken.
  virtual bool Read(WorkerFrame* frame) = 0;
  virtual bool Write(const OwnerFrame& frame) = 0;
  // Breaks it, from any thread.
  virtual void Cancel() = 0;
};

class ShardJob {
 public:
  // `host` is used only until End().
  ShardJob(Assignment assignment, TaskHost* host);

  // The task's thread: lays out the chunks, then stores the model when asked, until End().
  void Run();
  // Breaks the streams, and makes Run() return.
  void End();

  void RequestModel(uint64_t request);
  TaskReport Report() const;

  // Serves the worker that sent `open` until its stream or the job ends. Only a worker of the job
  // can fail it; anyone else is just refused.
  absl::Status Serve(const Open& open, WorkerStream& stream);

 private:
  struct Link {
    bool opened = false;
    WorkerStream* stream = nullptr;
    // A reply is shared by the queues of all the workers.
    Queue<std::shared_ptr<const OwnerFrame>> outbox;
  };

  absl::Status Admit(const Open& open, WorkerStream& stream);
  absl::Status ReadFrames(int rank, WorkerStream& stream);
  // Call with the lock held.
  void Fail(const absl::Status& status);

  const Assignment assignment_;
  TaskHost* const host_;

  mutable std::mutex mutex_;
  std::condition_variable window_freed_;
  std::condition_variable ordered_;
  bool ended_ = false;
  uint64_t model_request_ = 0;
  TaskReport report_;
  std::unique_ptr<Owner> owner_;
  // By rank.
  std::vector<Link> links_;
};

}  // namespace tandem
