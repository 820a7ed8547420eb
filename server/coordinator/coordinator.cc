#include "server/coordinator/coordinator.h"

#include <optional>
#include <utility>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/status.h"
#include "common/config/rules.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr int kMostOpenJobs = 10000;

}  // namespace

JobCoordinator::JobCoordinator(std::unique_ptr<JobStore> store, double member_timeout_seconds)
    : store_(std::move(store)),
      scheduler_(member_timeout_seconds, RandomId(),
                 std::bind_front(&JobCoordinator::OnChange, this)) {}

absl::StatusOr<std::unique_ptr<JobCoordinator>> JobCoordinator::Start(
    const Path& state_dir, double member_timeout_seconds) {
  ASSIGN_OR_RETURN(std::unique_ptr<JobStore> store, JobStore::Open(state_dir));
  ASSIGN_OR_RETURN(std::vector<JobRecord> records, store->LoadAll());
  std::unique_ptr<JobCoordinator> coordinator(
      new JobCoordinator(std::move(store), member_timeout_seconds));
  for (JobRecord& record : records) coordinator->scheduler_.Add(std::move(record));
  coordinator->ticker_ = std::thread(&JobCoordinator::TickLoop, coordinator.get());
  return coordinator;
}

JobCoordinator::~JobCoordinator() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  ticker_.join();
}

void JobCoordinator::TickLoop() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, Seconds(0.25), [this] { return stopping_; })) {
    scheduler_.Tick(Now());
  }
}

// Runs under the lock, so a change is on disk before anyone hears of it.
void JobCoordinator::OnChange(const JobRecord& record) {
  const JobStatus& status = record.status();
  if (const absl::Status saved = store_->Save(record); !saved.ok()) {
    spdlog::error("job {}: {}", status.id(), saved.message());
  }
  if (HasEnded(status)) {
    spdlog::info("job {} {} {}", status.id(), JobStatus::State_Name(status.state()),
                 status.error());
    if (const auto upload = uploads_.extract(status.id())) upload.mapped().assembly->Abandon();
  }
  changed_.notify_all();
}

absl::StatusOr<std::string> JobCoordinator::Submit(const Job& job) {
  if (const std::optional<Problem> problem = Check(job)) {
    return Invalid(problem->field.empty() ? "the job" : problem->field, " ", problem->message);
  }
  const std::scoped_lock lock(mutex_);
  if (scheduler_.open_jobs() >= kMostOpenJobs) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is at its limit of ", kMostOpenJobs, " jobs"));
  }
  ASSIGN_OR_RETURN(const JobRecord record, store_->Create(job));
  spdlog::info("job {} ({}) submitted", record.status().id(), job.name());
  scheduler_.Add(record);
  scheduler_.Tick(Now());
  return record.status().id();
}

absl::StatusOr<ClusterStatus> JobCoordinator::Status(const std::string& job_id) {
  const std::scoped_lock lock(mutex_);
  return scheduler_.Status(job_id, Now());
}

absl::StatusOr<JobStatus> JobCoordinator::Cancel(const std::string& job_id) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, scheduler_.Find(job_id));
  run->Cancel();
  return run->Status();
}

absl::StatusOr<Path> JobCoordinator::LatestModel(const std::string& job_id,
                                                 absl::FunctionRef<bool()> gone) {
  std::unique_lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, scheduler_.Find(job_id));
  if (run->running()) {
    run->RequestModel();
    while (run->open_request() != 0) {
      if (gone()) return absl::CancelledError("the caller has gone");
      changed_.wait_for(lock, Seconds(0.25));
    }
    RETURN_IF_ERROR(run->last_store_status());
  }
  const JobStatus& status = run->record().status();
  if (status.model_hash().empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "job ", job_id, " is ", JobStatus::State_Name(status.state()), " and has stored no model"));
  }
  return store_->ModelPath(job_id);
}

absl::StatusOr<Orders> JobCoordinator::Heartbeat(const MemberReport& report) {
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(scheduler_.OnReport(report, Now()));
  const auto has_news = [&] { return scheduler_.view() != report.view(); };
  if (report.hold()) changed_.wait_for(lock, Seconds(0.5), has_news);
  if (has_news()) return scheduler_.OrdersFor(report.member());
  Orders unchanged;
  unchanged.set_view(report.view());
  return unchanged;
}

absl::Status JobCoordinator::StorePiece(const ModelPiece& piece) {
  std::unique_lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, scheduler_.Find(piece.job_id()));
  if (piece.model_request() == 0 || piece.model_request() != run->open_request()) {
    return absl::AbortedError("that model is not wanted");
  }
  Upload& upload = uploads_[piece.job_id()];
  if (upload.request != piece.model_request()) {
    if (upload.assembly != nullptr) upload.assembly->Abandon();
    upload = {piece.model_request(),
              std::make_shared<ModelAssembly>(run->plan(), CardFor(run->job(), run->schema()),
                                              store_->ModelPath(piece.job_id()))};
  }
  const std::shared_ptr<ModelAssembly> assembly = upload.assembly;

  // Heartbeats and the status go on while the disk works.
  lock.unlock();
  const absl::StatusOr<std::optional<uint64_t>> added =
      assembly->Add(piece.chunk(), piece.values());
  lock.lock();
  if (!added.ok()) {
    run->OnModelStored(piece.model_request(), added.status());
  } else if (const std::optional<uint64_t> hash = *added) {
    run->OnModelStored(piece.model_request(), *hash);
  }
  return added.status();
}

}  // namespace tandem
