// A member's part in one job, as the member's daemon sees it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/base/background_task.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "proto/control.pb.h"

namespace tandem {

// A model's values on their way to the coordinator: those of a chunk, or none if the member does
// not hold it. They stay valid while the function does.
using ChunkSource = std::function<absl::Span<const float>(int)>;

// What a task may ask of its member. Thread-safe.
class TaskHost {
 public:
  virtual ~TaskHost() = default;

  // Sends the next report now.
  virtual void ReportSoon() = 0;
  // Sends chunks to the coordinator, trying again while it cannot be reached, until `cancelled`
  // returns true. It blocks.
  virtual void StoreModel(const Assignment& assignment, const ChunkSource& source,
                          const Cancelled& cancelled) = 0;
  virtual void StoreTable(const Assignment& assignment, RowStream rows,
                          const Cancelled& cancelled) = 0;
  // Likewise. It also gives up when the coordinator no longer wants that checkpoint.
  virtual void StoreCheckpoint(const std::string& job_id, CheckpointShare share,
                               const Cancelled& cancelled) = 0;
  // The one that the assignment names. Reading from it is as patient as the calls above.
  virtual absl::StatusOr<CheckpointReader> OpenCheckpoint(const Assignment& assignment,
                                                          Cancelled cancelled) = 0;
};

// A worker's, a shard's or a relay's stay in one job: the coordinator's latest orders, and the
// report that goes back. Thread-safe.
//
// A session that fails says so in its report, and keeps its streams open until the coordinator has
// withdrawn the job. The first error that the coordinator hears is then the cause, and not a peer's
// complaint about a closed stream.
class JobSession {
 public:
  JobSession(Assignment orders, TaskHost* host) : host_(host), orders_(std::move(orders)) {}
  virtual ~JobSession() = default;

  // The member calls these three.
  void Update(const Assignment& orders);
  virtual TaskReport Report() const;
  void End();

  bool ended() const { return ended_; }
  // Returns the latest orders once they are `ready`, the session has ended, or the time is up.
  Assignment AwaitOrders(absl::FunctionRef<bool(const Assignment&)> ready, double seconds = 1e9);
  void AwaitEnd();
  // Each returns the latest orders if they are news since the last call of either. The first does
  // not wait, and the second returns nothing once the session has ended.
  std::optional<Assignment> TakeNewOrders();
  std::optional<Assignment> AwaitNewOrders();
  // Makes AwaitNewOrders return the latest orders once more.
  void Wake();

  // With `urgent`, the report is sent now and not with the next heartbeat.
  void ChangeReport(absl::FunctionRef<void(TaskReport&)> change, bool urgent = true);

 protected:
  TaskHost& host() const { return *host_; }

 private:
  TaskHost* const host_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Assignment orders_;
  TaskReport report_;
  // A worker reads these between steps, without the lock.
  std::atomic<bool> ended_ = false;
  std::atomic<bool> has_new_orders_ = true;
};

// Runs a session for as long as the task lives. Streams that are still closing may share the
// session and keep it longer, but it must not use its host once `run` has returned.
class Task {
 public:
  // `run` is called on a thread of its own, and returns once the session has ended. With none,
  // another thread drives the session.
  explicit Task(std::shared_ptr<JobSession> session, std::function<void()> run = nullptr);
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { session_->End(); }

  JobSession& session() const { return *session_; }

 private:
  const std::shared_ptr<JobSession> session_;
  std::jthread thread_;
};

// Keeps the first failure.
inline void MarkFailed(TaskReport& report, const absl::Status& status) {
  if (report.phase() == TaskReport::FAILED) return;
  report.set_bad_input(report.phase() < TaskReport::READY && IsBadInput(status));
  report.set_phase(TaskReport::FAILED);
  report.set_error(status.message());
}

}  // namespace tandem
