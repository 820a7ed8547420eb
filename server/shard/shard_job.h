// One job on a shard: an Owner with a lock around it, and a stream for each worker. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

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

  // The task's thread: lays out the chunks, then follows the orders, until End().
  void Run();
  // Breaks the streams, and makes Run() return.
  void End();

  void Update(const Assignment& assignment);
  TaskReport Report() const;

  // Serves the worker that sent `open` until its stream or the job ends. A worker whose frame is
  // refused is reported to the coordinator.
  absl::Status Serve(const Open& open, WorkerStream& stream);

 private:
  struct Link {
    int rank;
    WorkerStream* stream;
    // A reply is shared by the queues of all the workers.
    Queue<std::shared_ptr<const OwnerFrame>> outbox;
  };

  absl::StatusOr<std::unique_ptr<Owner>> Prepare(const Assignment& first);
  absl::Status Admit(const Open& open, Link& link);
  absl::Status ReadFrames(Link& link);

  // Call these with the lock held.
  bool IsCurrent(const Link& link) const;
  void Post(Owner::Letters letters);
  void CutLinks();
  absl::Status Follow();
  void Fail(const absl::Status& status);

  TaskHost* const host_;

  mutable std::mutex mutex_;
  // Signalled when a window may have been freed or the plan has changed, and when the thread has
  // work.
  std::condition_variable moved_;
  std::condition_variable ordered_;
  Assignment assignment_;
  bool has_news_ = true;
  std::atomic<bool> ended_ = false;
  TaskReport report_;
  std::unique_ptr<Owner> owner_;
  std::optional<CheckpointShare> share_;
  // By rank.
  std::map<int, Link*> links_;
};

}  // namespace tandem
