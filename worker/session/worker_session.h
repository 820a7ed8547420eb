// A worker's JobSession: its Trainer, and the files that it hands in. One thread drives it, the
// daemon's or that of a user's program.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "common/base/background_task.h"
#include "common/membership/task.h"
#include "worker/train/trainer.h"

namespace tandem {

class WorkerSession final : public JobSession {
 public:
  using JobSession::JobSession;

  // `planned` has the plan, and `train_step` must live until Stop.
  absl::Status Begin(const Assignment& planned, TrainStep* train_step,
                     std::unique_ptr<Transport> transport, const Cancelled& cancelled);
  // Null before Begin and after Stop.
  Trainer* trainer() const { return trainer_.get(); }
  // Follow new orders, and then do as the Trainer's do.
  absl::Status Advance();
  absl::Status Listen();
  // The streams stay open; see JobSession.
  void Stop();

 private:
  absl::Status FollowNews();
  absl::Status UploadModel(Assignment orders);
  bool IsReportDue() const;
  void ReportProgress(bool urgent = false);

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
