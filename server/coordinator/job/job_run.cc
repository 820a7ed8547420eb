#include "server/coordinator/job/job_run.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "server/coordinator/cluster/budget.h"
#include "server/coordinator/job/bottleneck.h"
#include "server/coordinator/job/findings.h"
#include "server/coordinator/job/guests.h"
#include "server/coordinator/job/summary.h"

namespace tandem {
namespace {

using absl::StrCat;

constexpr int kMostEvents = 500;

}  // namespace

JobRun::JobRun(JobRecord record, Term* term, MemberRegistry* registry, OnChange on_change)
    : record_(std::move(record)),
      term_(term),
      registry_(registry),
      on_change_(std::move(on_change)),
      attempt_(record_.attempt()),
      members_(attempt_.mutable_plan()) {
  if (queued() && record_.events().empty()) Note("submitted");
  if (!running()) return;
  if (!record_.has_attempt()) {
    record_.mutable_status()->set_state(JobStatus::QUEUED);
    return;
  }
  stage_ = Stage::kTraining;
  has_advanced_ = has_begun_ = true;
  inherited_generation_ = plan().generation();
  checkpointer_.emplace(job().checkpoint(), term_, record_.status().checkpoint_round());
  // A coordinator that restarts more often than the interval must still take checkpoints.
  if (job().checkpoint().every_seconds() > 0) checkpointer_->Request();
  for (const Plan::Worker& worker : plan().workers()) {
    registry_->Presume({MemberStatus::WORKER, worker.name()}, worker.incarnation());
  }
  for (const Plan::Owner& owner : plan().owners()) {
    registry_->Presume({MemberStatus::SHARD, owner.name()}, owner.incarnation());
  }
  for (const Plan::Owner& relay : plan().relays()) {
    registry_->Presume({MemberStatus::RELAY, relay.name()}, relay.incarnation());
  }
  Note(StrCat("taken up by the coordinator of epoch ", term_->epoch));
}

void JobRun::Note(const std::string& text, bool fault) {
  if (record_.events_size() >= kMostEvents) record_.mutable_events()->DeleteSubrange(0, 1);
  JobEvent& event = *record_.add_events();
  event.set_time(term_->now + term_->unix_offset);
  event.set_text(text);
  event.set_fault(fault);
  record_changed_ = true;
}

void JobRun::Warn(const std::string& text, JobRecord::WarningKind kind) {
  if (kind == JobRecord::LASTING || kind != record_.warning_kind()) NoteFault(text);
  record_.mutable_status()->set_warning(text);
  record_.set_warning_kind(kind);
}

void JobRun::WithdrawWarning(JobRecord::WarningKind kind) {
  if (record_.warning_kind() != kind) return;
  record_.mutable_status()->clear_warning();
  record_.clear_warning_kind();
}

void JobRun::Announce() {
  if (running() && checkpointer_.has_value() && checkpointer_->Review(plan()))
    orders_changed_ = true;
  if (!orders_changed_ && !record_changed_) return;
  if (record_changed_ && running() && stage_ >= Stage::kTraining)
    *record_.mutable_attempt() = attempt_;
  orders_changed_ = false;
  on_change_(*this, std::exchange(record_changed_, false));
}

JobStatus JobRun::Status() const {
  JobStatus status = record_.status();
  if (!running()) return status;
  for (const int rank : RanksTakingPart(plan())) {
    (*status.add_workers() = members_.WorkerReport(rank).worker())
        .set_name(plan().workers(rank).name());
  }
  for (int rank = 0; rank < plan().owners_size(); ++rank) {
    (*status.add_shards() = members_.ShardReport(rank).shard())
        .set_name(plan().owners(rank).name());
  }
  for (int rank = 0; rank < plan().relays_size(); ++rank) {
    RelayStatus& relay = *status.add_relays() = members_.RelayReport(rank).relay();
    relay.set_name(plan().relays(rank).name());
    relay.set_site(plan().relays(rank).site());
  }
  status.set_waiting_for(WaitingFor());
  status.set_plan(PlanName(job(), plan()));
  if (!status.workers().empty()) Summarize(job(), plan(), status);
  if (stage_ == Stage::kTraining) status.set_bottleneck(Bottleneck(job(), status));
  return status;
}

JobLog JobRun::Log() const {
  JobLog log;
  *log.mutable_job() = job();
  *log.mutable_events() = record_.events();
  for (const int rank : RanksTakingPart(plan())) {
    for (const TaskReport::Outage& outage : members_.WorkerReport(rank).outages()) {
      if (outage.error().empty()) continue;
      JobEvent& event = *log.add_events();
      event.set_time(term_->now + term_->unix_offset);
      event.set_text(StrCat("worker ", plan().workers(rank).name(), ": ", outage.error()));
    }
  }
  return log;
}

std::string JobRun::WaitingFor() const {
  if (!held_up_by_.empty()) return held_up_by_;
  const bool saving = checkpointer_.has_value() && checkpointer_->order().halt();
  if (saving && stage_ == Stage::kTraining)
    return "its checkpoint before it stops: " + checkpointer_->DescribeProgress();
  if (saving && (model_stored_ || !job().model().guest().store()))
    return "its last checkpoint: " + checkpointer_->DescribeProgress();
  switch (stage_) {
    case Stage::kSearch:
      return "its checkpoint to be verified";
    case Stage::kWorkersRead:
      return "data to load on " + members_.Before(TaskReport::LOADED, MemberStatus::WORKER);
    case Stage::kWorkersBuild:
      return "the model to be built on " + members_.Before(TaskReport::READY, MemberStatus::WORKER);
    case Stage::kShardsPrepare:
      if (WorkersOwn(plan())) return "the first round";
      return "the model to be laid out on " +
             members_.Before(TaskReport::READY, MemberStatus::SHARD);
    case Stage::kStoring:
      return "the model to be stored";
    case Stage::kTraining:
      break;
  }
  if (plan().paused() && std::ssize(RanksTakingPart(plan())) >= FewestWorkers())
    return "a worker with the part of the data that it has lost";
  return plan().paused() ? StrCat("workers: it has ", RanksTakingPart(plan()).size(), " and needs ",
                                  FewestWorkers())
                         : "";
}

void JobRun::Fail(const std::string& error, bool bad_input) {
  if (HasEnded(record_.status())) return;
  record_.mutable_status()->set_error(error);
  record_.mutable_status()->set_bad_input(bad_input);
  End(JobStatus::FAILED);
}

// The record's status takes over the members' last figures.
void JobRun::EndAttempt() {
  JobStatus& status = *record_.mutable_status() = Status();
  status.clear_waiting_for();
  status.clear_seconds_left();
  status.clear_bottleneck();
  for (WorkerStatus& worker : *status.mutable_workers()) worker.clear_waiting_for();
  for (ShardStatus& shard : *status.mutable_shards()) shard.clear_waiting_for();
  record_.clear_attempt();
  attempt_ = Attempt();
  members_ = JobMembers(attempt_.mutable_plan());
  stage_ = Stage::kSearch;
  saved_layout_.reset();
  checkpointer_.reset();
  held_up_by_.clear();
  search_ = open_request_ = trace_request_ = inherited_generation_ = 0;
  halt_.reset();
  handing_in_.clear();
  has_advanced_ = has_begun_ = model_stored_ = warned_of_table_ = false;
}

void JobRun::End(JobStatus::State state) {
  if (HasEnded(record_.status())) return;
  EndAttempt();
  record_.mutable_status()->set_state(state);
  bans_.clear();
  lost_link_ = false;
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

absl::Status JobRun::Resume(const Job& job) {
  JobStatus& status = *record_.mutable_status();
  if (!HasEnded(status)) {
    return absl::FailedPreconditionError(
        StrCat("job ", id(), " is ", JobStatus::State_Name(status.state()), " already"));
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

std::optional<Assignment> JobRun::AssignmentFor(const MemberKey& member,
                                                uint64_t incarnation) const {
  const bool worker = member.first == MemberStatus::WORKER;
  const std::optional<int> rank = members_.RankOf(member);
  const Stage first = worker                                ? Stage::kWorkersRead
                      : member.first == MemberStatus::SHARD ? Stage::kShardsPrepare
                                                            : Stage::kTraining;
  if (!rank.has_value() || stage_ < first ||
      incarnation != members_.IncarnationOf(member.first, *rank)) {
    return std::nullopt;
  }
  Assignment assignment;
  assignment.set_job_id(id());
  *assignment.mutable_job() = job();
  assignment.set_rank(*rank);
  assignment.set_ticket(members_.TicketOf(member.first, *rank));
  const Plan::Worker::Standing standing =
      worker ? plan().workers(*rank).standing() : Plan::Worker::HOLDER;
  if (stage_ == Stage::kWorkersBuild || standing == Plan::Worker::CANDIDATE)
    *assignment.mutable_schema() = schema();
  if (worker && (stage_ < Stage::kTraining || standing == Plan::Worker::CANDIDATE))
    return assignment;

  *assignment.mutable_plan() = plan();
  if (worker) assignment.set_trace_request(trace_request_);
  if (member.first == MemberStatus::RELAY) return assignment;
  if (!worker && plan().layout().has_table()) assignment.set_table_request(open_request_);
  if (worker ? standing == Plan::Worker::HOLDER : stage_ == Stage::kShardsPrepare) {
    assignment.set_resume_from(attempt_.checkpoint());
  }
  if (checkpointer_.has_value()) *assignment.mutable_checkpoint() = checkpointer_->order();
  assignment.mutable_checkpoint()->set_closed(last_closed_checkpoint());
  if (worker) assignment.set_hand_in(handing_in_.contains(assignment.ticket()));
  // The final model comes from the shards where they have it, which spares a worker's link a dense
  // copy. In mid-job only a worker has all the chunks at one round.
  const bool from_shards =
      stage_ == Stage::kStoring && OwnersHoldModel(job(), plan()) && !job().eval().keep_best();
  if (from_shards ? !worker : worker && (job().plan().sharded() || rank == members_.FirstHolder()))
    assignment.set_model_request(open_request_);
  return assignment;
}

void JobRun::OnReport(const MemberKey& member, const TaskReport& report) {
  // The store missed a change, so the record may name members that have since fallen out of step.
  if (inherited_generation_ != 0 && report.generation() > inherited_generation_ &&
      !term_->Issued(report.generation())) {
    return Requeue(Describe(member) + " follows a later plan than the one that was stored");
  }
  if (!members_.Take(member, report)) return;
  if (report.worker().rounds() > 0) has_advanced_ = true;
  if (report.has_model()) has_begun_ = true;
  if (report.has_trace()) (traces_[member.second] = report.trace()).set_name(member.second);
}

void JobRun::AddNewsFor(const MemberKey& guest, uint64_t incarnation, Orders& orders) const {
  const JobStatus& status = record_.status();
  const auto ban = bans_.find(guest);
  if (HasEnded(status)) {
    Dismissal& dismissal = *orders.mutable_dismissal();
    dismissal.set_bad_input(status.bad_input());
    if (status.state() == JobStatus::CANCELLED)
      dismissal.set_reason(StrCat("job ", id(), " was cancelled"));
    if (status.state() == JobStatus::FAILED)
      dismissal.set_reason(StrCat("job ", id(), " failed: ", status.error()));
  } else if (ban != bans_.end() && ban->second.incarnation == incarnation &&
             std::isinf(ban->second.until)) {
    orders.mutable_dismissal()->set_reason(ban->second.reason);
    orders.mutable_dismissal()->set_bad_input(ban->second.bad_input);
  } else if (queued()) {
    orders.set_waiting_for(status.waiting_for());
  } else {
    orders.set_waiting_for(Needs(guest) ? WaitingFor() : "a place in the job; see max_workers");
  }
}

int64_t JobRun::parameters() const {
  return record_.parameters() > 0 ? record_.parameters() : LeastParameters(job().model());
}

// The store may also have missed that the job was to start again. One who has dropped its state
// would then start afresh among others who have not.
void JobRun::OnAbsent(const MemberKey& member, uint64_t incarnation) {
  const std::optional<int> rank = members_.RankOf(member);
  if (inherited_generation_ == 0 || !rank.has_value() ||
      members_.IncarnationOf(member.first, *rank) != incarnation)
    return;
  if (member.first == MemberStatus::WORKER
          ? plan().workers(*rank).standing() == Plan::Worker::HOLDER
          : member.first == MemberStatus::SHARD && plan().layout().has_table()) {
    Requeue(Describe(member) + " has left the plan that was stored");
  }
}

void JobRun::Review(const Idle& idle) {
  if (running()) ReviewFullTable();
  ReviewStop();
  if (running()) ReviewMembers(idle);
  ReviewStop();
  if (running()) {
    if (const absl::Status status = Advance(); !status.ok())
      Fail(std::string(status.message()), IsBadInput(status));
  }
  Announce();
}

void JobRun::ReviewFullTable() {
  for (int rank = 0; rank < plan().owners_size() && !warned_of_table_; ++rank) {
    const TableStatus& table = members_.ShardReport(rank).shard().table();
    if (table.evicted() == 0 && table.refused() == 0) continue;
    warned_of_table_ = true;
    if (job().table().when_full() == TableConfig::FAIL) {
      return EndAfterCheckpoint(
          JobStatus::FAILED,
          StrCat("the table is at its memory limit on shard ", plan().owners(rank).name(),
                 ", with ", table.rows(),
                 " rows; resume the job with more shards or a higher table.memory_mb, or set "
                 "table.when_full to EVICT or REFUSE, which leave keys out"));
    }
    Warn(StrCat(
        "the table is at its memory limit on shard ", plan().owners(rank).name(), ", with ",
        table.rows(),
        table.evicted() > 0 ? " rows, so rows are evicted" : " rows, so new keys are refused",
        "; see table.memory_mb, or use more shards"));
  }
}

// Too high a rate or too many passes leave a table's model confidently wrong, and nothing fails.
void JobRun::WarnOfUselessModel() {
  const Metrics metrics = Status().metrics();
  const bool useless = metrics.has_rmse() ? metrics.rmse() > schema().label().deviation()
                                          : metrics.loss() > std::numbers::ln2;
  if (HasGuests(job()) || !plan().layout().has_table() || !useless ||
      !record_.status().warning().empty())
    return;
  record_.mutable_status()->set_warning(
      "the model does worse on the test data than a constant; try a lower table.learning_rate, "
      "fewer epochs or less staleness");
  Note(record_.status().warning());
}

absl::Status JobRun::Advance() {
  const auto all = [this](TaskReport::Phase phase, MemberStatus::Role role) {
    return members_.Before(phase, role).empty();
  };
  if (stage_ == Stage::kWorkersRead && all(TaskReport::LOADED, MemberStatus::WORKER))
    return ShareSchema();
  if (stage_ == Stage::kWorkersBuild && all(TaskReport::READY, MemberStatus::WORKER))
    return MakePlan();
  if (stage_ == Stage::kShardsPrepare && all(TaskReport::READY, MemberStatus::SHARD)) {
    StartTraining();
  } else if (stage_ == Stage::kTraining && all(TaskReport::FINISHED, MemberStatus::WORKER) &&
             checkpointer_.has_value()) {
    WarnOfUselessModel();
    for (const int rank : RanksTakingPart(plan())) {
      if (const std::string& rejection = members_.WorkerReport(rank).error(); !rejection.empty())
        EndAfterCheckpoint(JobStatus::FAILED, rejection);
    }
    stage_ = Stage::kStoring;
    open_request_ = 0;
    retry_model_at_ = 0;
    if (job().checkpoint().at_end()) {
      checkpointer_->Request(/*at_once=*/true);
    } else {
      checkpointer_.reset();
    }
  }
  if (stage_ == Stage::kStoring) Finish();
  return absl::OkStatus();
}

absl::Status JobRun::ShareSchema() {
  const std::vector<TaskReport> reports = members_.WorkerReports();
  ASSIGN_OR_RETURN(Schema joined, JoinSchemas(job(), plan(), reports));
  const uint64_t digest = job().data().partitioned() ? 0 : reports[0].findings().data_digest();
  if (attempt_.checkpoint().empty()) {
    *attempt_.mutable_schema() = std::move(joined);
    attempt_.set_data_digest(digest);
  } else if (HasGuests(job()) && saved_layout_.has_value() && saved_without_large_buffers_ &&
             saved_layout_->tensors_size() < reports[0].findings().layout().tensors_size()) {
    // The saved digest of the frozen tensors covers buffers that are no longer among them.
    attempt_.set_data_digest(digest);
  } else if (digest != attempt_.data_digest()) {
    if (HasGuests(job())) {
      return Invalid("checkpoint ", attempt_.checkpoint(),
                     " was trained with other frozen tensors than the first worker has; load or "
                     "seed them as before, or give the job another name");
    }
    return Invalid("checkpoint ", attempt_.checkpoint(),
                   " was trained on other data; set the data back, or export the model and start a "
                   "new job with `init`");
  }
  RETURN_IF_ERROR(JoinDigests(job(), plan(), reports, attempt_));
  Schema& kinds = *attempt_.mutable_plan()->mutable_schema();
  kinds.set_kind(schema().kind());
  kinds.mutable_label()->set_kind(schema().label().kind());
  stage_ = Stage::kWorkersBuild;
  orders_changed_ = true;
  return absl::OkStatus();
}

absl::Status JobRun::MakePlan() {
  Plan& plan = *attempt_.mutable_plan();
  RETURN_IF_ERROR(JoinModels(job(), members_.WorkerReports(), plan));
  if (const std::optional<Layout> saved = std::exchange(saved_layout_, std::nullopt)) {
    if (const absl::Status same = CheckSameLayout(*saved, plan.layout()); !same.ok()) {
      return Invalid("checkpoint ", attempt_.checkpoint(), " ", same.message());
    }
    plan.set_only_workers_hold_model(true);
  }
  if (HasGuests(job()))
    FollowFirstGuest(members_.WorkerReports(), !attempt_.checkpoint().empty(), plan);
  record_.set_parameters(ParameterCount(plan.layout()));
  DealChunks(plan);
  CutFragments(job(), plan);
  plan.set_generation(term_->NextNumber());
  attempt_.set_shards(std::max(plan.owners_size(), record_.stopped_shards()));
  // Its first order goes out with the plan.
  checkpointer_.emplace(job().checkpoint(), term_, record_.status().rounds());
  stage_ = Stage::kShardsPrepare;
  orders_changed_ = true;
  return absl::OkStatus();
}

void JobRun::StartTraining() {
  stage_ = Stage::kTraining;
  record_.set_has_trained(true);
  record_.clear_stopped_workers();
  record_.clear_stopped_shards();
  Note(StrCat("training on ", plan().workers_size(), " worker(s)",
              WorkersOwn(plan()) ? ", with the plan " + PlanName(job(), plan())
                                 : StrCat(" and ", plan().owners_size(), " shard(s)")));
}

}  // namespace tandem
