#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/version.h"
#include "common/config/rules.h"
#include "common/layout/layout.h"
#include "common/net/subnet.h"
#include "common/store/s3_store.h"
#include "server/coordinator/access/ownership.h"
#include "server/coordinator/guests/guest_jobs.h"
#include "server/coordinator/guests/guest_workers.h"

namespace tandem {
namespace {

constexpr size_t kLargestJob = 1 << 20;
constexpr double kTickSeconds = 0.1;
constexpr int kTicksToRetry = 20;
// A heartbeat is held open for news, and then waits for the records behind that news. Together
// these stay below the silence after which a member is overdue.
constexpr double kHoldSeconds = 0.4;
constexpr double kAwaitRecordsSeconds = 0.4;
// For this long after a member was given up, its name still leads to its certificate's.
constexpr double kRememberHolderSeconds = 3600;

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

bool IsLocalShard(const MemberStatus& member) {
  return member.role() == MemberStatus::SHARD && member.local();
}

// The jobs whose changes these orders may tell the member of.
std::vector<std::string> JobsConcerned(const MemberReport& report, const Orders& orders) {
  std::vector<std::string> ids = {report.member().guest().job_id()};
  for (const TaskReport& task : report.tasks()) ids.push_back(task.job_id());
  for (const Assignment& assignment : orders.assignments()) ids.push_back(assignment.job_id());
  return ids;
}

}  // namespace

JobCoordinator::JobCoordinator(std::unique_ptr<JobStore> store, std::shared_ptr<Store> uploads,
                               std::unique_ptr<Leadership> leadership, const ServerConfig& config,
                               Guard* guard)
    : roots_(RootsOf(config)),
      most_jobs_(config.max_jobs()),
      member_timeout_(config.member_timeout_seconds()),
      guard_(guard),
      state_(std::move(store), std::move(leadership), config.member_timeout_seconds(),
             [this](const JobRun& run, bool durable) { files_.OnChange(run, durable); }),
      files_(&state_),
      uploads_(config, &state_, std::move(uploads)),
      diagnostics_(&state_),
      authorizer_(&state_, guard) {}

absl::StatusOr<std::unique_ptr<JobCoordinator>> JobCoordinator::Start(
    const ServerConfig& config, Guard* guard, std::shared_ptr<Store> store) {
  // A request's retries outlast the lease, and must not overwrite what the next leader has stored.
  const auto lease = std::make_shared<std::atomic<const Leadership*>>();
  const S3Options while_leading = {.may_send = [lease] {
    const Leadership* leadership = *lease;
    if (leadership == nullptr) return absl::OkStatus();
    const absl::Status leads = leadership->Check();
    return leadership->replaced() ? absl::AbortedError(leads.message()) : leads;
  }};
  // Slow readers of uploads hold connections, which the records and checkpoints must not wait for.
  std::shared_ptr<Store> uploads = store;
  if (store == nullptr) {
    ASSIGN_OR_RETURN(store, StoreOf(config, while_leading));
    ASSIGN_OR_RETURN(uploads, StoreOf(config, while_leading));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<JobStore> jobs,
                   JobStore::Open(config.state_dir(), std::move(store)));
  std::unique_ptr<Store> renewals;
  if (config.has_store()) {
    ASSIGN_OR_RETURN(
        renewals,
        OpenS3Store(config.store(), {.tries = 1, .silence_seconds = Leadership::kGoodSeconds}));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Leadership> leadership,
                   Leadership::Acquire(*jobs->store(), std::move(renewals)));
  *lease = leadership.get();
  std::unique_ptr<JobCoordinator> coordinator(new JobCoordinator(
      std::move(jobs), std::move(uploads), std::move(leadership), config, guard));
  ASSIGN_OR_RETURN(coordinator->registration_,
                   RegistrationAuthority::Start(config, &coordinator->state_, guard));
  RETURN_IF_ERROR(coordinator->state_.LoadJobs());
  coordinator->ticker_ = std::thread(&JobCoordinator::TickLoop, coordinator.get());
  return coordinator;
}

JobCoordinator::~JobCoordinator() {
  {
    const Lock lock = state_.Acquire();
    stopping_ = true;
    state_.changed().notify_all();
  }
  if (ticker_.joinable()) ticker_.join();
}

void JobCoordinator::TickLoop() {
  Lock lock = state_.Acquire();
  for (int64_t tick = 0;
       !state_.changed().wait_for(lock, Seconds(kTickSeconds), [this] { return stopping_; });
       ++tick) {
    if (!state_.leadership().Check().ok()) continue;
    state_.scheduler().Tick(Now());
    state_.scheduler().ForgetEndedJobs(
        [this](const std::string& id) { return state_.records().IsStored(id); });
    files_.StartSearches();
    if (tick % kTicksToRetry == 0) {
      state_.records().RetryFailed();
      state_.holders().ForgetSilentSince(Now() - member_timeout_ - kRememberHolderSeconds);
    }
    if (!state_.records().AnyIsPending()) withheld_since_.clear();
  }
}

absl::Status JobCoordinator::CheckRoomInQueue() {
  const int64_t open = std::ranges::count_if(state_.scheduler().open_jobs(), [](const JobRun* run) {
    return !HasEnded(run->record().status());
  });
  if (open + submissions_being_stored_ < most_jobs_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the queue is at its limit of ", most_jobs_, " jobs"));
}

JobStatus JobCoordinator::StatusOnceStored(Lock& lock, const JobRun& run) {
  JobStatus status = run.Status();
  lock.unlock();
  state_.records().Await({status.id()}, ClusterState::kStalledStoreSeconds);
  return status;
}

absl::Status JobCoordinator::TryStore(const std::string& job_id, const Job& job) const {
  if (job.checkpoint().store().empty()) return absl::OkStatus();
  RETURN_IF_ERROR(
      WithContext("checkpoint.store", roots_.Check(Path(job.checkpoint().store()) / job_id)));
  const absl::StatusOr<CheckpointStore> store = CheckpointStore::Open(job_id, job, nullptr);
  const absl::Status status =
      store.ok() ? store->Claim(state_.leadership().cluster()) : store.status();
  return status.ok() ? status : Invalid("checkpoint.store: ", status.message());
}

absl::StatusOr<std::string> JobCoordinator::Submit(const Caller& caller, const Job& job) {
  if (IsFoundByName(job))
    return Invalid("model.guest is for a program that brings its model; see docs/python.md");
  RETURN_IF_ERROR(CheckJob(job));
  RETURN_IF_ERROR(state_.leadership().Check());
  ASSIGN_OR_RETURN(const UploadManager::Pins pins, uploads_.manager().PinFor(caller.name, job));
  return Enqueue(caller, job, 0);
}

absl::StatusOr<std::string> JobCoordinator::Join(const Caller& caller, const JoinRequest& request) {
  const Job& job = request.job();
  RETURN_IF_ERROR(CheckJob(job));
  if (!IsFoundByName(job) || request.parameters() < 0 || request.parameters() > kMostParameters)
    return Invalid("only a guest with a model of a possible size can join");
  RETURN_IF_ERROR(state_.leadership().Check());
  const std::scoped_lock one_at_a_time(joining_);
  Lock lock = state_.Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_.FindByName(lock, job.name()));
  JoinAction action = JoinAction::kStartNew;
  if (run != nullptr) {
    // The name of a job that cannot go on is free for anyone's next.
    const JobStatus& status = run->record().status();
    if (!HasEnded(status) ||
        (status.state() != JobStatus::SUCCEEDED && status.has_checkpoint_round())) {
      RETURN_IF_ERROR(WithContext("the job's name is taken",
                                  authorizer_.Check(caller, AccessRule::SHARES, *run)));
    }
    ASSIGN_OR_RETURN(action, DecideJoin(*run, request, state_.scheduler().HasWorkersUp(*run)));
  }
  std::string id = run != nullptr ? run->id() : "";
  lock.unlock();
  if (action == JoinAction::kEnter) return id;
  if (run == nullptr || action == JoinAction::kStartNew)
    return Enqueue(caller, job, request.parameters());

  RETURN_IF_ERROR(TryStore(id, job));
  lock.lock();
  if (HasEnded(run->record().status())) RETURN_IF_ERROR(CheckRoomInQueue());
  run->Cancel();
  RETURN_IF_ERROR(state_.scheduler().Resume(id, job));
  return StatusOnceStored(lock, *run).id();
}

absl::StatusOr<std::string> JobCoordinator::Enqueue(const Caller& owner, const Job& job,
                                                    int64_t parameters) {
  RETURN_IF_ERROR(state_.leadership().Check());
  ShareRequest sharing;
  *sharing.mutable_add() = job.share_with();
  Lock lock = state_.Acquire();
  RETURN_IF_ERROR(CheckRoomInQueue());
  RETURN_IF_ERROR(state_.scheduler().CheckMembers(job, parameters));
  JobRecord record = state_.store().NewRecord(job);
  record.set_parameters(parameters);
  record.mutable_status()->set_owner(owner.name);
  RETURN_IF_ERROR(WithContext("share_with", ChangeSharing(sharing, *record.mutable_status())));
  ++submissions_being_stored_;
  lock.unlock();
  const absl::Status stored = StoreNewJob(record);
  lock.lock();
  --submissions_being_stored_;
  RETURN_IF_ERROR(stored);
  state_.scheduler().Add(record);
  state_.scheduler().Tick(Now());
  return record.status().id();
}

absl::Status JobCoordinator::StoreNewJob(const JobRecord& record) const {
  RETURN_IF_ERROR(TryStore(record.status().id(), record.job()));
  if (const absl::Status saved = state_.store().Save(record); !saved.ok())
    return absl::InternalError(saved.message());
  // Only a record that was stored while this coordinator led is sure to be loaded by the next.
  if (!state_.leadership().Check().ok())
    return absl::AbortedError("the coordinator lost its store; the job may or may not be queued");
  return absl::OkStatus();
}

absl::StatusOr<ClusterStatus> JobCoordinator::Status(const std::string& job_id) {
  RETURN_IF_ERROR(state_.leadership().Check());
  Lock lock = state_.Acquire();
  if (!job_id.empty()) RETURN_IF_ERROR(state_.Find(lock, job_id).status());
  ASSIGN_OR_RETURN(ClusterStatus status, state_.scheduler().Status(job_id));
  status.set_version(kVersion);
  status.set_page(page_);
  lock.unlock();
  std::vector<std::string> ids;
  for (const JobStatus& job : status.jobs()) ids.push_back(job.id());
  state_.records().Await(ids, kAwaitRecordsSeconds);
  for (JobStatus& job : *status.mutable_jobs()) {
    if (job.warning().empty()) job.set_warning(state_.records().ErrorOf(job.id()));
    // Whoever hears of a success may well stop the coordinator.
    if (job.state() == JobStatus::SUCCEEDED && state_.records().IsPending(job.id())) {
      job.set_state(JobStatus::RUNNING);
      job.set_waiting_for("its record to be stored");
    }
  }
  return status;
}

std::optional<std::string> JobCoordinator::Stop() {
  const Lock lock = state_.Acquire();
  if (!state_.leadership().Check().ok()) return std::nullopt;
  if (std::optional<std::string> awaited = state_.scheduler().Stop(Now())) return awaited;
  if (state_.records().AnyIsPending()) return "the jobs' records to be stored";
  return std::nullopt;
}

void JobCoordinator::SetPage(std::string address) {
  const Lock lock = state_.Acquire();
  page_ = std::move(address);
}

absl::StatusOr<JobStatus> JobCoordinator::Cancel(const CancelRequest& request,
                                                 absl::FunctionRef<bool()> gone) {
  Lock lock = state_.Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_.Find(lock, request.job_id()));
  const double deadline = request.has_save_seconds() ? Now() + request.save_seconds() : INFINITY;
  if (Now() < deadline) {
    run->EndAfterCheckpoint(JobStatus::CANCELLED);
    state_.scheduler().Tick(Now());
  }
  while (run->record().has_ending() && Now() < deadline && !request.no_wait() && !gone())
    state_.changed().wait_for(lock, Seconds(kTickSeconds));
  if (Now() >= deadline) run->Cancel();
  return StatusOnceStored(lock, *run);
}

absl::StatusOr<JobStatus> JobCoordinator::Resume(const Caller& caller,
                                                 const ResumeRequest& request) {
  Lock lock = state_.Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_.Find(lock, request.job_id()));
  const Job job = request.has_job() ? request.job() : run->job();
  const bool found_by_name = IsFoundByName(job) || IsFoundByName(run->job());
  const bool same_sharing = std::ranges::equal(job.share_with(), run->job().share_with());
  lock.unlock();
  if (found_by_name) return Invalid("that job's workers bring its model; run their program again");
  if (!same_sharing && !job.share_with().empty())
    return Invalid("share_with counts only for a new job; use `tandem share`");
  RETURN_IF_ERROR(CheckJob(job));
  RETURN_IF_ERROR(TryStore(request.job_id(), job));
  ASSIGN_OR_RETURN(const UploadManager::Pins pins,
                   uploads_.PinForResume(caller, request.job_id(), job));
  lock.lock();
  if (HasEnded(run->record().status())) RETURN_IF_ERROR(CheckRoomInQueue());
  RETURN_IF_ERROR(state_.scheduler().Resume(request.job_id(), job));
  state_.scheduler().Tick(Now());
  return StatusOnceStored(lock, *run);
}

absl::StatusOr<JobStatus> JobCoordinator::Share(const Caller& caller, const ShareRequest& request) {
  std::vector<std::string> unknown(request.add().begin(), request.add().end());
  std::erase_if(unknown, [this](const std::string& name) { return registration_->Knows(name); });
  Lock lock = state_.Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_.Find(lock, request.job_id()));
  RETURN_IF_ERROR(authorizer_.Check(caller, AccessRule::OWNS, *run));
  JobStatus& status = *run->record().mutable_status();
  RETURN_IF_ERROR(ChangeSharing(request, status));
  if (request.add().empty() && request.remove().empty()) return run->Status();
  const std::string change = status.shared_with().empty()
                                 ? "shared with nobody"
                                 : "shared with " + absl::StrJoin(status.shared_with(), ", ");
  LogSecurityEvent(absl::StrCat(caller.Describe(), " has job ", run->id(), " ", change));
  for (const auto& [id, process] : state_.holders().processes()) {
    if (process.guest_of == run->id() && std::ranges::count(request.remove(), process.holder) > 0)
      state_.scheduler().Expel(id.member, id.incarnation, "may no longer join the job");
  }
  run->Note(change);
  run->OnRecordChanged();
  run->Announce();
  JobStatus answer = StatusOnceStored(lock, *run);
  answer.set_warning(
      unknown.empty()
          ? ""
          : absl::StrCat("nobody was invited as ", absl::StrJoin(unknown, " or "),
                         "; check the spelling, unless the name is from `tandem issue`"));
  return answer;
}

absl::StatusOr<JobLog> JobCoordinator::Logs(const std::string& job_id) {
  Lock lock = state_.Acquire();
  ASSIGN_OR_RETURN(const std::shared_ptr<JobRun> run, state_.Find(lock, job_id));
  return run->Log();
}

// A shard's jobs may take turns at having a slow write, so the limit is counted for the member.
bool JobCoordinator::WithholdsNews(const MemberKey& member, bool stored) {
  const Lock lock = state_.Acquire();
  if (!stored && Now() - withheld_since_.try_emplace(member, Now()).first->second <
                     ClusterState::kStalledStoreSeconds)
    return true;
  withheld_since_.erase(member);
  return false;
}

std::vector<std::string> JobCoordinator::AddressesOfLocalShard(const std::string& name) {
  const Lock lock = state_.Acquire();
  for (const MemberRegistry::Entry* entry : state_.scheduler().Members()) {
    if (IsLocalShard(entry->member) && entry->member.name() == name)
      return {entry->member.addresses().begin(), entry->member.addresses().end()};
  }
  return {};
}

void JobCoordinator::AddLocalShards(Orders& orders) {
  if (orders.assignments().empty() && !orders.has_probe()) return;
  // A shard that has yet to report to this coordinator may be local too.
  std::set<std::string> names;
  for (const Assignment& assignment : orders.assignments()) {
    for (const Plan::Owner& shard : assignment.plan().owners()) names.insert(shard.name());
  }
  for (const MemberRegistry::Entry* entry :
       state_.scheduler().Members(MemberRegistry::Fate::kStopped)) {
    if (IsLocalShard(entry->member)) {
      names.insert(entry->member.name());
    } else if (entry->member.role() == MemberStatus::SHARD) {
      names.erase(entry->member.name());
    }
  }
  orders.mutable_forwarded()->Assign(names.begin(), names.end());
}

absl::StatusOr<Orders> JobCoordinator::Heartbeat(const Caller& caller, MemberReport report) {
  MemberStatus& member = *report.mutable_member();
  member.set_holder(caller.name);
  const Address origin{caller.host};
  member.set_local(member.role() == MemberStatus::SHARD &&
                   (origin.IsLoopback() || SubnetOf(origin).ok()));
  Leadership& leadership = state_.leadership();
  Scheduler& scheduler = state_.scheduler();
  const bool ours = report.cluster() == leadership.cluster();
  Lock lock = state_.Acquire();
  ASSIGN_OR_RETURN(const bool is_member, authorizer_.AdmitMember(lock, caller, report));
  // A user's word is not enough to stop the coordinator.
  if (ours && report.epoch() > leadership.epoch() &&
      (caller.Is(kServerName) || caller.Is(kWorkerName)))
    leadership.StepDown();
  RETURN_IF_ERROR(leadership.Check());
  if (is_member) {
    RETURN_IF_ERROR(scheduler.OnReport(report, Now()));
    diagnostics_.TakeProbeResult(report);
  }
  const auto has_news = [&] { return !ours || scheduler.view() != report.view(); };
  if (report.hold()) state_.changed().wait_for(lock, Seconds(kHoldSeconds), has_news);
  Orders orders;
  RETURN_IF_ERROR(
      AddGuestNews(report, [&](const std::string& id) { return state_.Find(lock, id); }, orders));
  RETURN_IF_ERROR(leadership.Check());
  if (is_member && has_news()) orders.MergeFrom(scheduler.OrdersFor(report));
  scheduler.AddNewsOfStop(report, orders);
  orders.set_view(scheduler.view());
  if (is_member) diagnostics_.AddProbeOrder(report, orders);
  const std::vector<std::string> jobs = JobsConcerned(report, orders);
  state_.holders().NoteJobs(report, jobs);
  AddLocalShards(orders);
  lock.unlock();
  if (report.revocations() != guard_->revocations_version())
    *orders.mutable_revocations() = guard_->revocations();

  const bool stored = state_.records().Await(jobs, kAwaitRecordsSeconds);
  RETURN_IF_ERROR(leadership.Check());
  // Until the change is stored, the member is answered as if there were none, and asks again.
  if (WithholdsNews({report.member().role(), report.member().name()}, stored)) {
    orders.clear_assignments();
    orders.clear_dismissal();
    orders.clear_may_leave();
    orders.set_view(ours ? report.view() : 0);
  }
  orders.set_protocol(kProtocol);
  orders.set_cluster(leadership.cluster());
  orders.set_epoch(leadership.epoch());
  return orders;
}

}  // namespace tandem
