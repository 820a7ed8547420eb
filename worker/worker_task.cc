#include "worker/worker_task.h"

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "spdlog/spdlog.h"
#include "worker/client/shard_streams.h"
#include "worker/data/load_data.h"
#include "worker/trainer.h"

namespace tandem {
namespace {

class WorkerTask final : public Task {
 public:
  WorkerTask(WorkerConfig config, Device* device, Assignment assignment, TaskHost* host)
      : config_(std::move(config)),
        device_(device),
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
    model_request_ = assignment.model_request();
    ordered_.notify_all();
  }

  TaskReport Report() const override {
    const std::scoped_lock lock(mutex_);
    return report_;
  }

 private:
  void Run() {
    const absl::Status status = Work();
    if (status.ok() || ended_) return;
    // Shards close their streams when a job is withdrawn, and may hear of that first.
    if (!absl::IsUnavailable(status)) spdlog::error("{}", status.message());
    ChangeReport([&](TaskReport& report) { MarkFailed(report, status); });
  }

  // Reads the data, and builds the model once the workers' schemas have been joined.
  absl::StatusOr<std::unique_ptr<Learner>> Prepare() {
    const Assignment first = AwaitOrders([] { return true; });
    ASSIGN_OR_RETURN(const Source source,
                     ReadSource(first.job(), {config_.data_root(), first.rank(),
                                              [this] { return ended_.load(); }}));
    ChangeReport([&](TaskReport& report) {
      report.set_phase(TaskReport::LOADED);
      *report.mutable_findings()->mutable_schema() = source.schema;
      report.mutable_findings()->set_data_digest(source.digest);
    });

    const Assignment joined = AwaitOrders([this] { return assignment_.has_schema(); });
    if (ended_) return absl::CancelledError();
    ChangeReport([](TaskReport& report) { report.clear_findings(); });
    ASSIGN_OR_RETURN(const JobData data, BindSource(first.job(), source, joined.schema()));
    ASSIGN_OR_RETURN(auto learner, Learner::Create(first.job(), first.rank(), data, device_));
    ChangeReport([&](TaskReport& report) {
      report.set_phase(TaskReport::READY);
      *report.mutable_findings()->mutable_layout() = learner->layout();
      report.mutable_findings()->set_train_examples(data.train->size());
    });
    return learner;
  }

  absl::Status Work() {
    ASSIGN_OR_RETURN(const auto learner, Prepare());
    const Assignment planned = AwaitOrders([this] { return assignment_.has_plan(); });
    if (ended_) return absl::OkStatus();
    ChangeReport([](TaskReport& report) { report.clear_findings(); });
    transport_ = ConnectToShards(planned, config_.use_proxy());
    ASSIGN_OR_RETURN(const auto trainer, Trainer::Create(planned, learner.get(), transport_.get()));
    RETURN_IF_ERROR(Train(*trainer));
    while (!ended_) {
      RETURN_IF_ERROR(AnswerModelRequest(*trainer));
      AwaitOrders([this] { return ModelIsWanted(); });
    }
    return absl::OkStatus();
  }

  absl::Status Train(Trainer& trainer) {
    absl::Status status;
    for (double reported = 0; status.ok() && !trainer.done() && !ended_;) {
      status = trainer.Advance();
      status.Update(AnswerModelRequest(trainer));
      if (Now() - reported < 0.1) continue;
      reported = Now();
      const std::scoped_lock lock(mutex_);
      *report_.mutable_worker() = trainer.Status();
    }
    ChangeReport([&](TaskReport& report) {
      *report.mutable_worker() = trainer.Status();
      if (trainer.done()) report.set_phase(TaskReport::FINISHED);
    });
    return status;
  }

  bool ModelIsWanted() const {
    const uint64_t request = model_request_;
    return request != 0 && request != answered_request_;
  }

  // Copies the model between two steps, and sends the copy while training goes on.
  absl::Status AnswerModelRequest(Trainer& trainer) {
    if (!ModelIsWanted()) return absl::OkStatus();
    Assignment request = AwaitOrders([] { return true; });
    answered_request_ = request.model_request();
    ASSIGN_OR_RETURN(std::vector<float> model, trainer.CopyModel());
    upload_ = std::async(
        std::launch::async,
        [this](const Assignment& asked, std::vector<float> values) {
          host_->StoreModel(
              asked,
              [&](int index) {
                const Plan::Chunk& chunk = asked.plan().chunks(index);
                return absl::MakeConstSpan(&values[chunk.offset()], chunk.size());
              },
              [&] { return ended_ || model_request_ != asked.model_request(); });
        },
        std::move(request), std::move(model));
    return absl::OkStatus();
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
  TaskHost* const host_;

  mutable std::mutex mutex_;
  std::condition_variable ordered_;
  Assignment assignment_;
  TaskReport report_;
  // Written under the lock, and read between steps without it.
  std::atomic<bool> ended_ = false;
  std::atomic<uint64_t> model_request_ = 0;

  // The thread's own. The streams outlive a failure; see Task.
  std::unique_ptr<Transport> transport_;
  uint64_t answered_request_ = 0;
  std::future<void> upload_;

  std::thread thread_;
};

}  // namespace

std::unique_ptr<Task> NewWorkerTask(const WorkerConfig& config, Device* device,
                                    const Assignment& assignment, TaskHost* host) {
  return std::make_unique<WorkerTask>(config, device, assignment, host);
}

}  // namespace tandem
