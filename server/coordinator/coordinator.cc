#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/version.h"
#include "common/config/rules.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "server/coordinator/job/guests.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

constexpr size_t kLargestJob = 1 << 20;
constexpr double kTickSeconds = 0.1;
constexpr int kTicksToRetry = 20;

absl::Status CheckJob(const Job& job) {
  if (job.ByteSizeLong() > kLargestJob)
    return Invalid("the job is over the limit of ", kLargestJob, " bytes");
  const std::optional<Problem> problem = Check(job);
  if (!problem.has_value()) return absl::OkStatus();
  return Invalid(problem->field.empty() ? "the job" : problem->field, " ", problem->message);
}

Roots RootsOf(const ServerConfig& config) {
  if (config.roots().empty() && config.credentials().empty()) return {};
  return Roots({config.roots().begin(), config.roots().end()});
}

}  // namespace

JobCoordinator::JobCoordinator(std::unique_ptr<JobStore> store,
                               std::unique_ptr<Leadership> leadership, const ServerConfig& config)
    : store_(std::move(store)),
      leadership_(std::move(leadership)),
      roots_(RootsOf(config)),
      most_jobs_(config.max_jobs()),
      scheduler_({leadership_->epoch(), config.member_timeout_seconds(), Now(), UnixNow() - Now()},
                 std::bind_front(&JobCoordinator::OnChange, this)),
      last_probe_(leadership_->epoch() << 32),
      clerk_([this] {
        while (const std::optional<std::function<void()>> chore = chores_.Pop()) (*chore)();
      }) {}

absl::StatusOr<std::unique_ptr<JobCoordinator>> JobCoordinator::Start(const ServerConfig& config) {
  ASSIGN_OR_RETURN(std::unique_ptr<JobStore> store, JobStore::Open(config));
  ASSIGN_OR_RETURN(std::unique_ptr<Leadership> leadership,
                   Leadership::Acquire(store->store().get(), !config.has_store()));
  ASSIGN_OR_RETURN(std::vector<JobRecord> records, store->LoadAll());
  spdlog::info("leading in epoch {}, with {} job(s) in {}", leadership->epoch(), records.size(),
               store->store()->Describe(""));
  std::unique_ptr<JobCoordinator> coordinator(
      new JobCoordinator(std::move(store), std::move(leadership), config));
  for (JobRecord& record : records) {
    if (!HasEnded(record.status()) && !record.events().empty()) {
      coordinator->logged_[record.status().id()] = *record.events().rbegin();
    }
    coordinator->scheduler_.Add(std::move(record));
  }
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
  // What is queued is done first, and what that queues, so that no unfinished checkpoint is left
  // behind.
  chores_.Push([this] { chores_.Push([this] { chores_.Close(); }); });
  clerk_.join();
}

void JobCoordinator::TickLoop() {
  Lock lock(mutex_);
  for (int64_t tick = 0;
       !changed_.wait_for(lock, Seconds(kTickSeconds), [this] { return stopping_; }); ++tick) {
    if (!leadership_->Check().ok()) continue;
    scheduler_.Tick(Now());
    for (JobRun* run : scheduler_.open_jobs()) StartSearch(*run);
    if (tick % kTicksToRetry != 0) continue;
    for (const auto& [id, error] : std::map(unsaved_)) Save(**scheduler_.Find(id));
  }
}

// Runs under the lock, so a change is in the store before anyone hears of it.
void JobCoordinator::OnChange(const JobRun& run, bool durable) {
  if (durable) {
    Save(run);
    const auto& events = run.record().events();
    JobEvent& last = logged_[run.id()];
    const auto seen = std::find_if(events.rbegin(), events.rend(), [&](const JobEvent& event) {
      return event.time() == last.time() && event.text() == last.text();
    });
    for (auto event = seen.base(); event != events.end(); ++event) {
      spdlog::info("job {}: {}", run.id(), event->text());
      last = *event;
    }
  }
  if (!run.running()) DropUpload(run.id());
  if (HasEnded(run.record().status())) logged_.erase(run.id());
  // Any such change may have abandoned a checkpoint.
  if (durable && run.record().has_trained()) Prune(run, /*finished_too=*/false);
  changed_.notify_all();
}

// A store that is full or away must not stop the job, so the change goes ahead and is saved later.
void JobCoordinator::Save(const JobRun& run) {
  absl::Status saved = leadership_->Check();
  if (saved.ok()) saved = store_->Save(run.record());
  if (saved.ok()) {
    unsaved_.erase(run.id());
  } else if (unsaved_.insert_or_assign(run.id(), std::string(saved.message())).second) {
    spdlog::error("job {}: {}", run.id(), saved.message());
  }
}

absl::StatusOr<JobRun*> JobCoordinator::Find(const std::string& job_id) {
  RETURN_IF_ERROR(leadership_->Check());
  return scheduler_.Find(job_id);
}

absl::Status JobCoordinator::TryStore(const std::string& job_id, const Job& job) const {
  if (job.checkpoint().store().empty()) return absl::OkStatus();
  RETURN_IF_ERROR(
      WithContext("checkpoint.store", roots_.Check(Path(job.checkpoint().store()) / job_id)));
  const absl::StatusOr<CheckpointStore> store = CheckpointStore::Open(job_id, job, nullptr);
  const absl::Status status = store.ok() ? store->Claim(leadership_->cluster()) : store.status();
  return status.ok() ? status : Invalid("checkpoint.store: ", status.message());
}

absl::StatusOr<std::string> JobCoordinator::Submit(const Job& job) {
  if (HasGuests(job))
    return Invalid("model.guest is for a program that brings its model; see docs/python.md");
  RETURN_IF_ERROR(CheckJob(job));
  return Enqueue(job, 0);
}

absl::StatusOr<std::string> JobCoordinator::Join(const JoinRequest& request) {
  const Job& job = request.job();
  RETURN_IF_ERROR(CheckJob(job));
  if (!HasGuests(job) || request.parameters() < 0 || request.parameters() > kMostParameters)
    return Invalid("only a guest with a model of a possible size can join");
  RETURN_IF_ERROR(leadership_->Check());
  const std::scoped_lock one_at_a_time(joining_);
  Lock lock(mutex_);
  if (JobRun* run = scheduler_.FindGuests(job.name())) {
    const JobStatus& status = run->record().status();
    // An earlier run of the program has left the job waiting.
    const bool left = run->queued() && !request.restarted() && !scheduler_.HasGuestsUp(*run);
    const bool changed = run->job().SerializeAsString() != job.SerializeAsString();
    const bool has_steps = status.has_checkpoint_round() && status.examples() > 0;
    if (left && !has_steps && (run->record().has_trained() || changed)) run->Cancel();
    const bool resumes =
        has_steps && !request.restarted() &&
        (HasEnded(status) ? status.state() != JobStatus::SUCCEEDED : left && changed);
    if (!HasEnded(status) || resumes) {
      if (const std::string setting = DifferingSetting(run->job(), job); !setting.empty()) {
        return Invalid("job ", run->id(), " has this name and another `", setting,
                       "`; give all workers the same settings, or use another name",
                       resumes ? "" : ", or cancel that job");
      }
      std::string id = run->id();
      if (!resumes) return id;
      lock.unlock();
      RETURN_IF_ERROR(TryStore(id, job));
      lock.lock();
      run->Cancel();
      RETURN_IF_ERROR(scheduler_.Resume(id, job));
      return id;
    }
    if (request.restarted()) {
      return status.state() == JobStatus::SUCCEEDED
                 ? absl::OutOfRangeError("the job has finished")
                 : Invalid("job ", run->id(), " is ", JobStatus::State_Name(status.state()),
                           status.error().empty() ? "" : ": ", status.error());
    }
  }
  lock.unlock();
  return Enqueue(job, request.parameters());
}

absl::StatusOr<std::string> JobCoordinator::Enqueue(const Job& job, int64_t parameters) {
  RETURN_IF_ERROR(leadership_->Check());
  Lock lock(mutex_);
  if (std::ssize(scheduler_.open_jobs()) >= most_jobs_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is at its limit of ", most_jobs_, " jobs"));
  }
  RETURN_IF_ERROR(scheduler_.CheckMembers(job, parameters));
  JobRecord record = store_->NewRecord(job);
  record.set_parameters(parameters);
  lock.unlock();
  RETURN_IF_ERROR(TryStore(record.status().id(), job));
  if (const absl::Status saved = store_->Save(record); !saved.ok())
    return absl::InternalError(saved.message());
  // Only then is the next leader sure to load it.
  if (!leadership_->Check().ok())
    return absl::AbortedError("the coordinator lost its store; the job may or may not be queued");
  lock.lock();
  scheduler_.Add(record);
  scheduler_.Tick(Now());
  return record.status().id();
}

absl::StatusOr<ClusterStatus> JobCoordinator::Status(const std::string& job_id) {
  RETURN_IF_ERROR(leadership_->Check());
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(ClusterStatus status, scheduler_.Status(job_id));
  status.set_version(kVersion);
  status.set_page(page_);
  for (JobStatus& job : *status.mutable_jobs()) {
    const auto unsaved = unsaved_.find(job.id());
    if (unsaved != unsaved_.end() && job.warning().empty()) job.set_warning(unsaved->second);
  }
  return status;
}

std::optional<std::string> JobCoordinator::Stop() {
  const std::scoped_lock lock(mutex_);
  return leadership_->Check().ok() ? scheduler_.Stop(Now()) : std::nullopt;
}

void JobCoordinator::SetPage(std::string address) {
  const std::scoped_lock lock(mutex_);
  page_ = std::move(address);
}

absl::StatusOr<JobStatus> JobCoordinator::Cancel(const CancelRequest& request,
                                                 absl::FunctionRef<bool()> gone) {
  Lock lock(mutex_);
  ASSIGN_OR_RETURN(JobRun * run, Find(request.job_id()));
  const double deadline = request.has_save_seconds() ? Now() + request.save_seconds() : INFINITY;
  if (Now() < deadline) {
    run->EndAfterCheckpoint(JobStatus::CANCELLED);
    scheduler_.Tick(Now());
  }
  while (run->record().has_ending() && Now() < deadline) {
    if (request.no_wait() || gone()) return run->Status();
    changed_.wait_for(lock, Seconds(kTickSeconds));
  }
  if (Now() >= deadline) run->Cancel();
  return run->Status();
}

absl::StatusOr<JobStatus> JobCoordinator::Resume(const ResumeRequest& request) {
  Lock lock(mutex_);
  ASSIGN_OR_RETURN(const JobRun* run, Find(request.job_id()));
  const Job job = request.has_job() ? request.job() : run->job();
  lock.unlock();
  if (HasGuests(job)) return Invalid("that job's workers bring its model; run their program again");
  RETURN_IF_ERROR(CheckJob(job));
  RETURN_IF_ERROR(TryStore(request.job_id(), job));
  lock.lock();
  RETURN_IF_ERROR(scheduler_.Resume(request.job_id(), job));
  scheduler_.Tick(Now());
  return run->Status();
}

absl::StatusOr<JobLog> JobCoordinator::Logs(const std::string& job_id) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(const JobRun* run, Find(job_id));
  return run->Log();
}

absl::StatusOr<Orders> JobCoordinator::Heartbeat(const MemberReport& report) {
  const bool ours = report.cluster() == leadership_->cluster();
  if (ours && report.epoch() > leadership_->epoch()) leadership_->StepDown();
  Lock lock(mutex_);
  RETURN_IF_ERROR(leadership_->Check());
  RETURN_IF_ERROR(scheduler_.OnReport(report, Now()));
  const auto has_news = [&] { return !ours || scheduler_.view() != report.view(); };
  const MemberKey key(report.member().role(), report.member().name());
  if (const auto probe = probes_.find(key);
      probe != probes_.end() && probe->second.order.number() == report.probe().number()) {
    probe->second.result = report.probe();
    changed_.notify_all();
  }
  if (report.hold()) changed_.wait_for(lock, Seconds(0.4), has_news);
  RETURN_IF_ERROR(leadership_->Check());
  Orders orders = has_news() ? scheduler_.OrdersFor(report) : Orders();
  scheduler_.AddNewsFor(report, orders);
  if (const auto probe = probes_.find(key); probe != probes_.end())
    *orders.mutable_probe() = probe->second.order;
  orders.set_protocol(kProtocol);
  orders.set_view(scheduler_.view());
  orders.set_cluster(leadership_->cluster());
  orders.set_epoch(leadership_->epoch());
  return orders;
}

}  // namespace tandem
