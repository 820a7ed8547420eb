#include "worker/daemon/worker_task.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "common/base/process.h"
#include "common/checkpoint/safetensors.h"
#include "common/inputs/job_inputs.h"
#include "spdlog/spdlog.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"
#include "worker/remote/remote_inputs.h"
#include "worker/session/worker_session.h"
#include "worker/transport/peers/peer_streams.h"
#include "worker/transport/shards/shard_streams.h"

namespace tandem {
namespace {

// `copies` are the folders in the cache that hold the job's own remote inputs.
Roots RootsOf(const WorkerConfig& config, const std::vector<std::string>& copies = {}) {
  if (config.roots().empty() && config.credentials().empty()) return {};
  std::vector<std::string> roots = {config.data_root()};
  roots.insert(roots.end(), config.roots().begin(), config.roots().end());
  roots.insert(roots.end(), copies.begin(), copies.end());
  return Roots(roots);
}

class WorkerJob {
 public:
  WorkerJob(WorkerConfig config, Device* device, ExchangeService* exchange, WorkerSession& session)
      : config_(std::move(config)), device_(device), exchange_(exchange), session_(session) {}

  void Run(const Assignment& first) {
    if (const absl::Status status = Work(first); !status.ok() && !session_.ended()) {
      spdlog::error("{}", status.message());
      session_.ChangeReport([&](TaskReport& report) { MarkFailed(report, status); });
    }
    session_.AwaitEnd();
    // The first wait takes any error that was only this job's.
    device_->Synchronize().IgnoreError();
    // A broken GPU would fail every job in the queue, and only a new process can reset it.
    if (!device_->Synchronize().ok()) RequestStop();
  }

 private:
  // Reads the data, and builds the model once the workers' schemas have been joined.
  absl::StatusOr<std::unique_ptr<Learner>> Prepare(const Assignment& first, RemoteInputs& remote) {
    ASSIGN_OR_RETURN(const Job local, remote.Fetch(first.job()));
    ASSIGN_OR_RETURN(
        const Source source,
        ReadSource(local,
                   {config_.data_root(), first.rank(), ended(), RootsOf(config_, remote.folders()),
                    first.has_reading_rules() ? &first.reading_rules() : nullptr}));
    if (const DataConfig& files = first.job().data();
        files.partitioned() && IsRemote(files.train()) &&
        !absl::StrContains(files.train(), "{rank}") && !source.schema.has_dealt_digest()) {
      return Invalid(
          "data.train is not Parquet, so it needs {rank} in its path, or every worker would get "
          "the same part");
    }
    const uint64_t init_digest = source.init != nullptr ? source.init->Digest() : 0;
    const bool frozen = first.job().model().llama().has_lora();
    session_.ChangeReport([&](TaskReport& report) {
      report.set_phase(TaskReport::LOADED);
      report.mutable_findings()->set_init_digest(init_digest);
      *report.mutable_findings()->mutable_schema() = source.schema;
      if (frozen) report.mutable_findings()->mutable_schema()->set_frozen_digest(init_digest);
      report.mutable_findings()->set_data_digest(source.digest);
    });

    const Assignment joined =
        session_.AwaitOrders([](const Assignment& orders) { return orders.has_schema(); });
    if (session_.ended()) return absl::CancelledError();
    session_.ChangeReport([](TaskReport& report) { report.clear_findings(); });
    // No hash of the replicas covers the frozen weights.
    if (frozen && joined.schema().frozen_digest() != init_digest) {
      const std::string& pinned = joined.schema().init_on_hub();
      return Invalid(first.job().init(), " has other weights on this worker than the job has; ",
                     pinned.empty() ? "give every worker the same files" : "set init to " + pinned);
    }
    ASSIGN_OR_RETURN(const JobData data, BindSource(local, source, joined.schema()));
    ASSIGN_OR_RETURN(auto learner, Learner::Create(first.job(), first.rank(), data, device_));
    session_.ChangeReport([&](TaskReport& report) {
      report.set_phase(TaskReport::READY);
      report.mutable_findings()->set_data_digest(source.digest);
      *report.mutable_findings()->mutable_layout() = learner->layout();
      report.mutable_findings()->set_train_examples(data.train->size());
    });
    return learner;
  }

  std::unique_ptr<Transport> NewTransport(const Assignment& planned) const {
    if (WorkersOwn(planned.plan())) return NewPeerStreams(planned, *exchange_, Access::Of(config_));
    return NewShardStreams(planned.job_id(), planned.rank(), Access::Of(config_));
  }

  absl::Status Work(const Assignment& first) {
    RemoteInputs remote(
        {.uploads = UploadSource{config_.coordinator(), Access::Of(config_), first.job_id()},
         .roots = RootsOf(config_),
         .rank = first.rank(),
         .cache_gb = config_.data_cache_gb(),
         .cancelled = ended()});
    ASSIGN_OR_RETURN(const auto learner, remote.WithOwnNames(Prepare(first, remote)));
    const Assignment planned =
        session_.AwaitOrders([](const Assignment& orders) { return orders.has_plan(); });
    if (session_.ended()) return absl::OkStatus();
    RETURN_IF_ERROR(session_.Begin(planned, learner.get(), NewTransport(planned), ended()));
    const absl::Cleanup stop = [this] { session_.Stop(); };
    while (!session_.ended()) RETURN_IF_ERROR(session_.Advance());
    return absl::OkStatus();
  }

  Cancelled ended() {
    return [this] { return session_.ended(); };
  }

  const WorkerConfig config_;
  Device* const device_;
  ExchangeService* const exchange_;
  WorkerSession& session_;
};

}  // namespace

std::unique_ptr<Task> NewWorkerTask(const WorkerConfig& config, Device* device,
                                    ExchangeService* exchange, const Assignment& assignment,
                                    TaskHost* host) {
  const auto session = std::make_shared<WorkerSession>(assignment, host);
  return std::make_unique<Task>(
      session,
      [=, job = WorkerJob(config, device, exchange, *session)]() mutable { job.Run(assignment); });
}

}  // namespace tandem
