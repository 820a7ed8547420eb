#include "server/coordinator/job/job_run.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "server/coordinator/cluster/budget.h"
#include "server/coordinator/job/bottleneck.h"
#include "server/coordinator/job/range_placement.h"
#include "server/coordinator/job/summary.h"

namespace tandem {
namespace {

constexpr int kMostEvents = 500;

}  // namespace

JobRun::JobRun(JobRecord record, const WorkerKind* worker_kind, Term* term,
               MemberRegistry* registry, OnChange on_change)
    : record_(std::move(record)),
      worker_kind_(worker_kind),
      term_(term),
      registry_(registry),
      on_change_(std::move(on_change)),
      state_{.attempt = record_.attempt()} {
  state_.members = JobMembers(state_.attempt.mutable_plan());
  if (queued() && record_.events().empty()) Note("submitted");
  if (!running()) return;
  if (!record_.has_attempt()) {
    record_.mutable_status()->set_state(JobStatus::QUEUED);
    return;
  }
  state_.stage = Stage::kTraining;
  state_.has_advanced = state_.has_begun = true;
  state_.inherited_generation = plan().generation();
  state_.checkpointer.emplace(job().checkpoint(), term_, record_.status().checkpoint_round());
  // A coordinator that restarts more often than the interval must still take checkpoints.
  if (job().checkpoint().every_seconds() > 0) state_.checkpointer->Request();
  for (const Plan::Worker& worker : plan().workers()) {
    registry_->Presume({MemberStatus::WORKER, worker.name()}, worker.incarnation());
  }
  for (const Plan::Owner& owner : plan().owners()) {
    registry_->Presume({MemberStatus::SHARD, owner.name()}, owner.incarnation());
  }
  for (const Plan::Owner& relay : plan().relays()) {
    registry_->Presume({MemberStatus::RELAY, relay.name()}, relay.incarnation());
  }
  Note(absl::StrCat("taken up by the coordinator of epoch ", term_->epoch));
}

void JobRun::Note(const std::string& text, bool fault) {
  if (record_.events_size() >= kMostEvents) record_.mutable_events()->DeleteSubrange(0, 1);
  JobEvent& event = *record_.add_events();
  event.set_time(term_->now + term_->unix_offset);
  event.set_text(text);
  event.set_fault(fault);
  new_notes_.push_back(text);
  record_changed_ = true;
}

void JobRun::SetWarning(const std::string& text, JobRecord::WarningKind kind) {
  record_.mutable_status()->set_warning(text);
  record_.set_warning_kind(kind);
}

void JobRun::Warn(const std::string& text, JobRecord::WarningKind kind) {
  if (kind == JobRecord::LASTING || kind != record_.warning_kind()) NoteFault(text);
  SetWarning(text, kind);
}

void JobRun::WithdrawWarning(JobRecord::WarningKind kind) {
  if (record_.warning_kind() != kind) return;
  record_.mutable_status()->clear_warning();
  record_.clear_warning_kind();
}

void JobRun::Announce() {
  if (running() && state_.checkpointer.has_value() && state_.checkpointer->Review(plan()))
    orders_changed_ = true;
  if (!orders_changed_ && !record_changed_) return;
  if (record_changed_ && running() && state_.stage >= Stage::kTraining)
    *record_.mutable_attempt() = state_.attempt;
  orders_changed_ = false;
  on_change_(*this, std::exchange(record_changed_, false));
  new_notes_.clear();
}

int64_t JobRun::parameters() const {
  return record_.parameters() > 0 ? record_.parameters() : LeastParameters(job().model());
}

int JobRun::FewestWorkers() const {
  if (job().data().partitioned()) return job().workers();
  // A ring or a cube gives way to the direct plan, which has room for any number.
  const PlanConfig& config = job().plan();
  if ((config.has_ring() || config.has_bcube() || rules().shrinks) &&
      recovery().CanReplace(MemberStatus::WORKER) && !job().has_min_workers() &&
      record_.has_trained()) {
    if (queued() && record_.stopped_workers() > 0)
      return std::min(record_.stopped_workers(), job().workers());
    if (!queued() || record_.restarts() > 0) return 1;
  }
  int left_out = record_.failed_workers_size();
  for (const auto& [member, ban] : exclusions_.bans) {
    const std::optional<int> rank = state_.members.RankOf(member);
    if (ban.fell_behind && !(rank.has_value() && TakesPart(plan().workers(*rank)))) ++left_out;
  }
  return std::max(MinWorkers(job()) - left_out, 1);
}

bool JobRun::IsStopping(MemberStatus::Role role, int rank) const {
  const std::string& name =
      role == MemberStatus::WORKER ? plan().workers(rank).name() : plan().owners(rank).name();
  return registry_->SecondsStopping({role, name}, state_.members.IncarnationOf(role, rank))
      .has_value();
}

uint64_t JobRun::last_closed_checkpoint() const {
  return state_.checkpointer.has_value() && state_.checkpointer->open()
             ? state_.checkpointer->order().number() - 1
             : term_->LastNumber();
}

JobStatus JobRun::Status() const {
  JobStatus status = record_.status();
  if (!running()) return status;
  for (const int rank : RanksTakingPart(plan())) {
    WorkerStatus& worker = *status.add_workers() = state_.members.WorkerReport(rank).worker();
    worker.set_name(plan().workers(rank).name());
    worker.set_lag_rounds(state_.members.LagOf(rank));
  }
  for (int rank = 0; rank < plan().owners_size(); ++rank) {
    (*status.add_shards() = state_.members.ShardReport(rank).shard())
        .set_name(plan().owners(rank).name());
  }
  for (int rank = 0; rank < plan().relays_size(); ++rank) {
    RelayStatus& relay = *status.add_relays() = state_.members.RelayReport(rank).relay();
    relay.set_name(plan().relays(rank).name());
    relay.set_site(plan().relays(rank).site());
  }
  status.set_waiting_for(WaitingFor());
  status.set_plan(PlanName(job(), plan()));
  if (!status.workers().empty()) Summarize(job(), plan(), status);
  if (state_.stage == Stage::kTraining) status.set_bottleneck(Bottleneck(job(), status));
  return status;
}

JobLog JobRun::Log() const {
  JobLog log;
  *log.mutable_job() = job();
  *log.mutable_events() = record_.events();
  for (const int rank : RanksTakingPart(plan())) {
    for (const TaskReport::Outage& outage : state_.members.WorkerReport(rank).outages()) {
      if (outage.error().empty()) continue;
      JobEvent& event = *log.add_events();
      event.set_time(term_->now + term_->unix_offset);
      event.set_text(absl::StrCat("worker ", plan().workers(rank).name(), ": ", outage.error()));
    }
  }
  return log;
}

std::string JobRun::WaitingFor() const {
  if (!state_.held_up_by.empty()) return state_.held_up_by;
  const bool saving = state_.checkpointer.has_value() && state_.checkpointer->order().halt();
  if (saving && state_.stage == Stage::kTraining)
    return "its checkpoint before it stops: " + state_.checkpointer->DescribeProgress();
  if (saving && (state_.model_stored || !rules().stores_model))
    return "its last checkpoint: " + state_.checkpointer->DescribeProgress();
  switch (state_.stage) {
    case Stage::kSearch:
      return "its checkpoint to be verified";
    case Stage::kWorkersRead:
      return "data to load on " + state_.members.Before(TaskReport::LOADED, MemberStatus::WORKER);
    case Stage::kWorkersBuild:
      return "the model to be built on " +
             state_.members.Before(TaskReport::READY, MemberStatus::WORKER);
    case Stage::kShardsPrepare:
      if (WorkersOwn(plan())) return "the first round";
      return "the model to be laid out on " +
             state_.members.Before(TaskReport::READY, MemberStatus::SHARD);
    case Stage::kStoring:
      return "the model to be stored";
    case Stage::kTraining:
      break;
  }
  if (plan().paused() && std::ssize(RanksTakingPart(plan())) >= FewestWorkers())
    return "a worker with the part of the data that it has lost";
  return plan().paused() ? absl::StrCat("workers: it has ", RanksTakingPart(plan()).size(),
                                        " and needs ", FewestWorkers())
                         : "";
}

void JobRun::OnReport(const MemberKey& member, const TaskReport& report) {
  // The store missed a change, so the record may name members that have since fallen out of step.
  if (state_.inherited_generation != 0 && report.generation() > state_.inherited_generation &&
      !term_->Issued(report.generation())) {
    return Requeue(Describe(member) + " follows a later plan than the one that was stored");
  }
  if (!state_.members.Take(member, report)) return;
  if (report.worker().rounds() > 0) state_.has_advanced = true;
  if (report.has_model()) state_.has_begun = true;
  if (report.has_trace()) (traces_[member.second] = report.trace()).set_name(member.second);
}

// The store may also have missed that the job was to start again. One who has dropped its state
// would then start afresh among others who have not.
void JobRun::OnAbsent(const MemberKey& member, uint64_t incarnation) {
  const std::optional<int> rank = state_.members.RankOf(member);
  if (state_.inherited_generation == 0 || !rank.has_value() ||
      state_.members.IncarnationOf(member.first, *rank) != incarnation)
    return;
  if (member.first == MemberStatus::WORKER
          ? plan().workers(*rank).standing() == Plan::Worker::HOLDER
          : member.first == MemberStatus::SHARD &&
                HoldsRows(plan(), plan().owners(*rank).ticket())) {
    Requeue(Describe(member) + " has left the plan that was stored");
  }
}

void JobRun::NextGeneration() {
  state_.attempt.mutable_plan()->set_generation(term_->NextNumber());
  if (WorkersOwn(plan())) MoveChunksAmongWorkers(*state_.attempt.mutable_plan());
  if (state_.checkpointer.has_value()) state_.checkpointer->Abandon();
  // Chunks of one model must all be of one round, and so from one sender.
  if (state_.model_request != 0) state_.model_request = term_->NextNumber();
  record_changed_ = true;
}

// The record's status takes over the members' last figures.
void JobRun::EndAttempt() {
  JobStatus& status = *record_.mutable_status() = Status();
  status.clear_waiting_for();
  status.clear_seconds_left();
  status.clear_bottleneck();
  for (WorkerStatus& worker : *status.mutable_workers()) {
    worker.clear_waiting_for();
    worker.clear_lag_rounds();
  }
  for (ShardStatus& shard : *status.mutable_shards()) shard.clear_waiting_for();
  record_.clear_attempt();
  state_ = AttemptState();
  state_.members = JobMembers(state_.attempt.mutable_plan());
}

void JobRun::End(JobStatus::State state) {
  if (HasEnded(record_.status())) return;
  EndAttempt();
  record_.mutable_status()->set_state(state);
  exclusions_ = {};
  record_.clear_failed_workers();
  record_.clear_restarts();
  record_.clear_table_shards();
  record_.clear_ending();
  record_.clear_stopped_workers();
  record_.clear_stopped_shards();
  Note(state == JobStatus::FAILED      ? "failed: " + record_.status().error()
       : state == JobStatus::CANCELLED ? "cancelled"
                                       : "succeeded",
       state == JobStatus::FAILED);
  Announce();
}

void JobRun::Fail(const std::string& error, bool bad_input) {
  if (HasEnded(record_.status())) return;
  record_.mutable_status()->set_error(error);
  record_.mutable_status()->set_bad_input(bad_input);
  End(JobStatus::FAILED);
}

void JobRun::Requeue(const std::string& reason) {
  if (record_.has_ending()) {
    NoteFault(reason);
    return EndAsRecorded();
  }
  record_.set_restarts(record_.restarts() + 1);
  if (record_.restarts() > kMostRestarts) {
    return Fail(absl::StrCat(reason, ", and the job has restarted ", kMostRestarts,
                             " times with no checkpoint between"));
  }
  record_.set_table_shards(std::max(record_.table_shards(), TableShards(plan())));
  NoteFault(reason + "; the job starts again");
  ReturnToQueue();
}

void JobRun::ReturnToQueue() {
  EndAttempt();
  JobStatus& status = *record_.mutable_status();
  status.set_state(JobStatus::QUEUED);
  status.clear_workers();
  status.clear_shards();
  status.clear_relays();
  Announce();
}

void JobRun::EndAfterCheckpoint(JobStatus::State state, const std::string& error) {
  // A failure replaces a cancel, since a job that is only cancelled may still succeed.
  if (HasEnded(record_.status()) || record_.ending().state() == JobStatus::FAILED) return;
  record_.mutable_ending()->set_state(state);
  record_.mutable_ending()->set_error(error);
  record_changed_ = true;
}

void JobRun::EndAsRecorded() {
  const JobRecord::Ending ending = record_.ending();
  ending.state() == JobStatus::FAILED ? Fail(ending.error()) : Cancel();
}

absl::Status JobRun::Resume(const Job& job) {
  JobStatus& status = *record_.mutable_status();
  if (!HasEnded(status)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id(), " is ", JobStatus::State_Name(status.state()), " already"));
  }
  if (status.state() == JobStatus::SUCCEEDED && !status.has_checkpoint_round()) {
    return Invalid("job ", id(),
                   " finished with no checkpoint, so it cannot go on; export its "
                   "model, and start a new job with that as `init`");
  }
  if (status.has_checkpoint_round()) {
    if (const absl::Status same = CheckSameModel(this->job().model(), job.model()); !same.ok()) {
      return Invalid("the checkpoint of job ", id(), " ", same.message());
    }
  }
  record_.clear_parameters();
  record_.set_was_resumed(true);
  *record_.mutable_job() = job;
  status.set_name(job.name());
  status.set_state(JobStatus::QUEUED);
  status.clear_error();
  status.clear_plan();
  status.clear_bad_input();
  WithdrawWarning(record_.warning_kind());
  status.clear_workers();
  status.clear_shards();
  status.clear_relays();
  Note("resumed");
  Announce();
  return absl::OkStatus();
}

}  // namespace tandem
