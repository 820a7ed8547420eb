// A worker's stay in one job, whoever's thread drives it: its orders, its report, its Trainer and
// the files that it hands in.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "common/base/background_task.h"
#include "common/membership/task.h"
#include "worker/train/trainer.h"

namespace tandem {

class WorkerSession {
 public:
  WorkerSession(Assignment assignment, TaskHost* host)
      : host_(host), assignment_(std::move(assignment)) {}

  // Any thread may call these. The first two are as for a Task.
  void Update(const Assignment& assignment);
  TaskReport Report() const;
  void End();
  bool ended() const { return ended_; }
  // Returns the latest orders once they are `ready`, the session has ended, or the time is up.
  Assignment AwaitOrders(absl::FunctionRef<bool(const Assignment&)> ready, double seconds = 1e9);
  void ChangeReport(absl::FunctionRef<void(TaskReport&)> change);

  // One thread calls the rest. `planned` has the plan, and `train_step` must live until Stop.
  absl::Status Begin(const Assignment& planned, TrainStep* train_step,
                     std::unique_ptr<Transport> transport, const Cancelled& cancelled);
  // Null before Begin and after Stop.
  Trainer* trainer() const { return trainer_.get(); }
  // Follow new orders, and then do as the Trainer's do.
  absl::Status Advance();
  absl::Status Listen();
  // The streams stay open; see Task.
  void Stop();

 private:
  void FollowOrders();
  absl::Status UploadModel(Assignment orders);
  bool IsReportDue() const;
  void ReportProgress();

  TaskHost* const host_;

  mutable std::mutex mutex_;
  std::condition_variable ordered_;
  Assignment assignment_;
  TaskReport report_;
  // Read between steps without the lock.
  std::atomic<bool> ended_ = false;
  std::atomic<bool> has_news_ = false;

  std::string job_id_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Trainer> trainer_;
  double reported_ = 0;
  // The flags whose change is reported at once.
  std::array<bool, 4> reported_state_{};
  uint64_t model_request_ = 0;
  // The orders that ask for the model, until it has been copied.
  std::optional<Assignment> model_order_;
  BackgroundTask model_upload_;
  BackgroundTask checkpoint_upload_;
};

}  // namespace tandem
