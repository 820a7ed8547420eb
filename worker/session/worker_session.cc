#include "worker/session/worker_session.h"

#include <utility>

#include "common/base/clock.h"

namespace tandem {

void WorkerSession::Update(const Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  assignment_ = assignment;
  has_news_ = true;
  ordered_.notify_all();
}

TaskReport WorkerSession::Report() const {
  const std::scoped_lock lock(mutex_);
  return report_;
}

void WorkerSession::End() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  ordered_.notify_all();
}

Assignment WorkerSession::AwaitOrders(absl::FunctionRef<bool(const Assignment&)> ready,
                                      double seconds) {
  std::unique_lock lock(mutex_);
  ordered_.wait_for(lock, Seconds(seconds), [&] { return ended_ || ready(assignment_); });
  return assignment_;
}

void WorkerSession::ChangeReport(absl::FunctionRef<void(TaskReport&)> change) {
  {
    const std::scoped_lock lock(mutex_);
    change(report_);
  }
  host_->ReportSoon();
}

absl::Status WorkerSession::Begin(const Assignment& planned, TrainStep* train_step,
                                  std::unique_ptr<Transport> transport,
                                  const Cancelled& cancelled) {
  job_id_ = planned.job_id();
  transport_ = std::move(transport);
  std::optional<CheckpointReader> checkpoint;
  if (!planned.resume_from().empty()) {
    ASSIGN_OR_RETURN(checkpoint, host_->OpenCheckpoint(planned, cancelled));
  }
  ASSIGN_OR_RETURN(trainer_, Trainer::Create(planned, train_step, transport_.get(),
                                             checkpoint.has_value() ? &*checkpoint : nullptr));
  trainer_->SetOnWait([this] {
    if (IsReportDue()) ReportProgress();
    return ended_ ? absl::CancelledError() : absl::OkStatus();
  });
  has_news_ = true;
  ReportProgress();
  host_->ReportSoon();
  return absl::OkStatus();
}

absl::Status WorkerSession::Advance() {
  if (has_news_) FollowOrders();
  if (model_order_.has_value() && trainer_->MayCopyModel(model_request_))
    RETURN_IF_ERROR(UploadModel(*std::exchange(model_order_, std::nullopt)));
  RETURN_IF_ERROR(trainer_->Advance());
  if (std::optional<CheckpointShare> share = trainer_->TakeShare()) {
    checkpoint_upload_.Start([this, copy = *std::move(share)](const Cancelled& cancelled) mutable {
      host_->StoreCheckpoint(job_id_, std::move(copy), cancelled);
    });
  }
  const SyncClient& now = trainer_->sync_client();
  const std::array state = {now.done(), now.has_model(), now.handed_in(), now.finished()};
  const bool changed = std::exchange(reported_state_, state) != state;
  if (changed || IsReportDue()) ReportProgress();
  if (changed) host_->ReportSoon();
  return absl::OkStatus();
}

absl::Status WorkerSession::Listen() {
  if (has_news_) FollowOrders();
  if (IsReportDue()) ReportProgress();
  return trainer_->Listen();
}

void WorkerSession::Stop() {
  if (trainer_ == nullptr) return;
  ReportProgress();
  trainer_.reset();
}

void WorkerSession::FollowOrders() {
  has_news_ = false;
  Assignment orders = AwaitOrders([](const Assignment&) { return true; });
  trainer_->Follow(orders);
  if (orders.trace_request() != Report().trace_request()) {
    ChangeReport([&](TaskReport& report) {
      report.set_trace_request(orders.trace_request());
      report.clear_trace();
      if (orders.trace_request() != 0) *report.mutable_trace() = trainer_->Trace();
    });
  }
  if (std::exchange(model_request_, orders.model_request()) == orders.model_request()) return;
  model_upload_.Cancel();
  model_order_.reset();
  if (model_request_ != 0) model_order_ = std::move(orders);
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
        host_->StoreModel(asked, source, cancelled);
      });
  return absl::OkStatus();
}

bool WorkerSession::IsReportDue() const { return Now() - reported_ >= 0.1; }

void WorkerSession::ReportProgress() {
  reported_ = Now();
  TaskReport links;
  links.set_phase(TaskReport::READY);
  transport_->AddTo(links);
  if (links.phase() != TaskReport::FAILED) links.clear_phase();
  const std::scoped_lock lock(mutex_);
  report_.clear_findings();
  *report_.mutable_worker() = trainer_->Status();
  report_.set_generation(trainer_->sync_client().plan().generation());
  report_.set_has_model(trainer_->sync_client().has_model());
  report_.set_handed_in(trainer_->sync_client().handed_in());
  report_.set_out_of_batches(trainer_->sync_client().finished());
  report_.clear_outages();
  report_.clear_unconnected();
  report_.clear_refusals();
  if (trainer_->done() && report_.phase() < TaskReport::FINISHED) {
    report_.set_phase(TaskReport::FINISHED);
    *report_.mutable_trace() = trainer_->Trace();
  }
  report_.MergeFrom(links);
}

}  // namespace tandem
