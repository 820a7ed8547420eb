#include "worker/session/worker_session.h"

#include <utility>

#include "common/base/clock.h"

namespace tandem {

absl::Status WorkerSession::Begin(const Assignment& planned, TrainStep* train_step,
                                  std::unique_ptr<Transport> transport,
                                  const Cancelled& cancelled) {
  job_id_ = planned.job_id();
  transport_ = std::move(transport);
  std::optional<CheckpointReader> checkpoint;
  if (!planned.resume_from().empty()) {
    ASSIGN_OR_RETURN(checkpoint, host().OpenCheckpoint(planned, cancelled));
  }
  const auto on_wait = [this] {
    if (IsReportDue()) ReportProgress();
    return ended() ? absl::CancelledError() : absl::OkStatus();
  };
  ASSIGN_OR_RETURN(trainer_, Trainer::Create(planned, {train_step, transport_.get(), Now, on_wait},
                                             checkpoint.has_value() ? &*checkpoint : nullptr));
  ReportProgress(/*urgent=*/true);
  return absl::OkStatus();
}

absl::Status WorkerSession::Advance() {
  RETURN_IF_ERROR(FollowNews());
  if (model_order_.has_value() && trainer_->MayCopyModel(model_request_))
    RETURN_IF_ERROR(UploadModel(*std::exchange(model_order_, std::nullopt)));
  RETURN_IF_ERROR(trainer_->Advance());
  if (std::optional<CheckpointShare> share = trainer_->TakeShare()) {
    checkpoint_upload_.Start([this, copy = *std::move(share)](const Cancelled& cancelled) mutable {
      host().StoreCheckpoint(job_id_, std::move(copy), cancelled);
    });
  }
  const RoundClient& now = trainer_->rounds();
  const std::array state = {now.done(), now.has_model(), now.handed_in(), now.finished()};
  const bool changed = std::exchange(reported_state_, state) != state;
  if (changed || IsReportDue()) ReportProgress(/*urgent=*/changed);
  return absl::OkStatus();
}

absl::Status WorkerSession::Listen() {
  RETURN_IF_ERROR(FollowNews());
  if (IsReportDue()) ReportProgress();
  return trainer_->Listen();
}

void WorkerSession::Stop() {
  if (trainer_ == nullptr) return;
  ReportProgress();
  trainer_.reset();
}

absl::Status WorkerSession::FollowNews() {
  const std::optional<Assignment> news = TakeNewOrders();
  if (!news.has_value()) return absl::OkStatus();
  const Assignment& orders = *news;
  RETURN_IF_ERROR(trainer_->Follow(orders));
  if (orders.trace_request() != Report().trace_request()) {
    ChangeReport([&](TaskReport& report) {
      report.set_trace_request(orders.trace_request());
      report.clear_trace();
      if (orders.trace_request() != 0) *report.mutable_trace() = trainer_->Trace();
    });
  }
  if (std::exchange(model_request_, orders.model_request()) != orders.model_request()) {
    model_upload_.Cancel();
    model_order_ = model_request_ != 0 ? news : std::nullopt;
  }
  return absl::OkStatus();
}

// The model is copied between two steps, and the copy is sent while training goes on.
absl::Status WorkerSession::UploadModel(Assignment orders) {
  ASSIGN_OR_RETURN(auto model, trainer_->CopyModel());
  model_upload_.Start(
      [this, asked = std::move(orders), chunks = std::move(model)](const Cancelled& cancelled) {
        const auto source = [&](int index) {
          return chunks.contains(index) ? absl::MakeConstSpan(chunks.at(index))
                                        : absl::Span<const float>();
        };
        host().StoreModel(asked, source, cancelled);
      });
  return absl::OkStatus();
}

bool WorkerSession::IsReportDue() const { return Now() - reported_ >= 0.1; }

void WorkerSession::ReportProgress(bool urgent) {
  reported_ = Now();
  // Only this thread changes the report, and the transport's locks must not delay a heartbeat.
  TaskReport latest = Report();
  latest.clear_findings();
  trainer_->AddTo(latest);
  ChangeReport([&](TaskReport& report) { report = std::move(latest); }, urgent);
}

}  // namespace tandem
