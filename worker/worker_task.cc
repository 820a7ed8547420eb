#include "worker/worker_task.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "spdlog/spdlog.h"
#include "worker/client/peer_streams.h"
#include "worker/client/shard_streams.h"
#include "worker/data/load_data.h"
#include "worker/trainer.h"

namespace tandem {
namespace {

class WorkerTask final : public Task {
 public:
  WorkerTask(WorkerConfig config, Device* device, ExchangeService* exchange, Assignment assignment,
             TaskHost* host)
      : config_(std::move(config)),
        device_(device),
        exchange_(exchange),
        host_(host),
        assignment_(std::move(assignment)),
        thread_(&WorkerTask::Run, this) {}
  WorkerTask(const WorkerTask&) = delete;
  WorkerTask& operator=(const WorkerTask&) = delete;

  ~WorkerTask() override {
    {
      const std::scoped_lock lock(mutex_);
      ended_ = true;
      ordered_.notify_all();
    }
    thread_.join();
    // A broken GPU would fail every job in the queue, and only a new process can reset it.
    if (!device_->Synchronize().ok()) RequestStop();
  }

  void Update(const Assignment& assignment) override {
    const std::scoped_lock lock(mutex_);
    assignment_ = assignment;
    has_news_ = true;
    ordered_.notify_all();
  }

  void HandIn(double seconds) override {
    std::unique_lock lock(mutex_);
    leaving_ = has_news_ = true;
    ordered_.wait_for(lock, Seconds(seconds), [this] { return !training_; });
  }

  TaskReport Report() const override {
    const std::scoped_lock lock(mutex_);
    return report_;
  }

 private:
  void Run() {
    const absl::Status status = Work();
    if (status.ok() || ended_) return;
    spdlog::error("{}", status.message());
    ChangeReport([&](TaskReport& report) { MarkFailed(report, status); });
  }

  // Reads the data, and builds the model once the workers' schemas have been joined.
  absl::StatusOr<std::unique_ptr<Learner>> Prepare() {
    const Assignment first = AwaitOrders([] { return true; });
    ASSIGN_OR_RETURN(const Source source,
                     ReadSource(first.job(), {config_.data_root(), first.rank(), ended()}));
    ChangeReport([&](TaskReport& report) {
      report.set_phase(TaskReport::LOADED);
      *report.mutable_findings()->mutable_schema() = source.schema;
      report.mutable_findings()->set_data_digest(source.digest);
    });

    const Assignment joined = AwaitOrders([this] { return assignment_.has_schema(); });
    if (ended_) return absl::CancelledError();
    ChangeReport([](TaskReport& report) { report.clear_findings(); });
    ASSIGN_OR_RETURN(const JobData data, BindSource(first.job(), source, joined.schema()));
    const auto create = first.job().plan().sharded() ? Learner::CreateBare : Learner::Create;
    ASSIGN_OR_RETURN(auto learner, create(first.job(), first.rank(), data, device_));
    ChangeReport([&](TaskReport& report) {
      report.set_phase(TaskReport::READY);
      report.mutable_findings()->set_data_digest(source.digest);
      *report.mutable_findings()->mutable_layout() = learner->layout();
      report.mutable_findings()->set_train_examples(data.train->size());
    });
    return learner;
  }

  absl::Status Work() {
    ASSIGN_OR_RETURN(const auto learner, Prepare());
    const Assignment planned = AwaitOrders([this] { return assignment_.has_plan(); });
    if (ended_) return absl::OkStatus();
    std::optional<CheckpointReader> checkpoint;
    if (!planned.resume_from().empty()) {
      ASSIGN_OR_RETURN(checkpoint, host_->OpenCheckpoint(planned, ended()));
    }
    if (WorkersOwn(planned.plan())) {
      ASSIGN_OR_RETURN(transport_, NewPeerStreams(planned, *exchange_, config_.use_proxy()));
    } else {
      transport_ = NewShardStreams(planned.job_id(), planned.rank(), config_.use_proxy());
    }
    ASSIGN_OR_RETURN(const auto trainer,
                     Trainer::Create(planned, learner.get(), transport_.get(),
                                     checkpoint.has_value() ? &*checkpoint : nullptr));
    checkpoint.reset();
    SetTraining(true);
    absl::Status status = Train(*trainer, planned.job_id());
    ReportProgress(*trainer);
    SetTraining(false);
    return status;
  }

  absl::Status Train(Trainer& trainer, const std::string& job_id) {
    has_news_ = true;
    trainer.SetOnWait([&] {
      if (IsReportDue()) ReportProgress(trainer);
      return ended_ ? absl::CancelledError() : absl::OkStatus();
    });
    while (!ended_ && !trainer.participant().handed_in()) {
      if (has_news_) FollowOrders(trainer);
      if (model_order_.has_value() && trainer.MayCopyModel(model_request_))
        RETURN_IF_ERROR(UploadModel(trainer, *std::exchange(model_order_, std::nullopt)));
      const bool was_done = trainer.done();
      const bool had_model = trainer.participant().has_model();
      RETURN_IF_ERROR(trainer.Advance());
      if (std::optional<CheckpointShare> share = trainer.TakeShare()) {
        checkpoint_upload_.Start(
            [this, job_id, copy = *std::move(share)](const Cancelled& cancelled) mutable {
              host_->StoreCheckpoint(job_id, std::move(copy), cancelled);
            });
      }
      const bool changed =
          trainer.done() != was_done || trainer.participant().has_model() != had_model;
      if (changed || IsReportDue()) ReportProgress(trainer);
      if (changed) host_->ReportSoon();
    }
    return absl::OkStatus();
  }

  void FollowOrders(Trainer& trainer) {
    has_news_ = false;
    Assignment orders = AwaitOrders([] { return true; });
    trainer.Follow(orders);
    if (leaving_.exchange(false)) trainer.Leave();
    if (std::exchange(model_request_, orders.model_request()) == orders.model_request()) return;
    model_upload_.Cancel();
    model_order_.reset();
    if (model_request_ != 0) model_order_ = std::move(orders);
  }

  // The model is copied between two steps, and the copy is sent while training goes on.
  absl::Status UploadModel(Trainer& trainer, Assignment orders) {
    ASSIGN_OR_RETURN(auto model, trainer.CopyModel());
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

  bool IsReportDue() const { return Now() - reported_ >= 0.1; }

  void ReportProgress(const Trainer& trainer) {
    reported_ = Now();
    TaskReport links;
    links.set_phase(TaskReport::READY);
    transport_->AddTo(links);
    if (links.phase() != TaskReport::FAILED) links.clear_phase();
    const std::scoped_lock lock(mutex_);
    report_.clear_findings();
    *report_.mutable_worker() = trainer.Status();
    report_.set_generation(trainer.participant().plan().generation());
    report_.set_has_model(trainer.participant().has_model());
    report_.clear_outages();
    report_.clear_unconnected();
    report_.clear_refusals();
    if (trainer.done() && report_.phase() != TaskReport::FAILED)
      report_.set_phase(TaskReport::FINISHED);
    report_.MergeFrom(links);
  }

  void SetTraining(bool training) {
    const std::scoped_lock lock(mutex_);
    training_ = training;
    ordered_.notify_all();
  }

  Cancelled ended() {
    return [this] { return ended_.load(); };
  }

  // Returns the latest orders once `ready` holds or the task has ended.
  Assignment AwaitOrders(absl::FunctionRef<bool()> ready) {
    std::unique_lock lock(mutex_);
    ordered_.wait(lock, [&] { return ended_ || ready(); });
    return assignment_;
  }

  void ChangeReport(absl::FunctionRef<void(TaskReport&)> change) {
    {
      const std::scoped_lock lock(mutex_);
      change(report_);
    }
    host_->ReportSoon();
  }

  const WorkerConfig config_;
  Device* const device_;
  ExchangeService* const exchange_;
  TaskHost* const host_;

  mutable std::mutex mutex_;
  std::condition_variable ordered_;
  Assignment assignment_;
  TaskReport report_;
  bool training_ = false;
  // Read between steps without the lock.
  std::atomic<bool> ended_ = false;
  std::atomic<bool> has_news_ = false;
  std::atomic<bool> leaving_ = false;

  // The thread's own. The streams outlive a failure; see Task.
  std::unique_ptr<Transport> transport_;
  double reported_ = 0;
  uint64_t model_request_ = 0;
  // The orders that ask for the model, until it has been copied.
  std::optional<Assignment> model_order_;
  Errand model_upload_;
  Errand checkpoint_upload_;

  std::thread thread_;
};

}  // namespace

std::unique_ptr<Task> NewWorkerTask(const WorkerConfig& config, Device* device,
                                    ExchangeService* exchange, const Assignment& assignment,
                                    TaskHost* host) {
  return std::make_unique<WorkerTask>(config, device, exchange, assignment, host);
}

}  // namespace tandem
