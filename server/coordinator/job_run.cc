#include "server/coordinator/job_run.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"
#include "server/coordinator/findings.h"
#include "server/coordinator/roster.h"
#include "server/coordinator/summary.h"

namespace tandem {
namespace {

bool AllReached(const std::vector<TaskReport>& reports, TaskReport::Phase phase) {
  return std::ranges::all_of(reports, [=](const TaskReport& r) { return r.phase() >= phase; });
}

template <typename Members>
std::optional<int> IndexOf(const Members& members, const std::string& name) {
  for (int i = 0; i < members.size(); ++i) {
    if (members[i].name() == name) return i;
  }
  return std::nullopt;
}

template <typename Members>
std::string NamesBefore(TaskReport::Phase phase, const Members& members,
                        const std::vector<TaskReport>& reports) {
  std::vector<std::string> names;
  for (int i = 0; i < members.size(); ++i) {
    if (reports[i].phase() < phase) names.push_back(members[i].name());
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace

JobRun::JobRun(JobRecord record, OnChange on_change)
    : record_(std::move(record)), on_change_(std::move(on_change)) {}

JobStatus JobRun::Status() const {
  JobStatus status = record_.status();
  if (workers_.empty()) return status;
  for (int rank = 0; rank < plan_.workers_size(); ++rank) {
    (*status.add_workers() = workers_[rank].worker()).set_name(plan_.workers(rank).name());
  }
  for (int rank = 0; rank < plan_.owners_size(); ++rank) {
    (*status.add_shards() = shards_[rank].shard()).set_name(plan_.owners(rank).name());
  }
  status.set_waiting_for(WaitingFor());
  Summarize(job(), plan_, status);
  return status;
}

std::string JobRun::WaitingFor() const {
  switch (stage_) {
    case Stage::kWorkersRead:
      return "data to load on " + NamesBefore(TaskReport::LOADED, plan_.workers(), workers_);
    case Stage::kWorkersBuild:
      return "the model to be built on " +
             NamesBefore(TaskReport::READY, plan_.workers(), workers_);
    case Stage::kShardsPrepare:
      return "the model to be laid out on " +
             NamesBefore(TaskReport::READY, plan_.owners(), shards_);
    case Stage::kStoring:
      return "the model to be stored";
    case Stage::kTraining:
      break;
  }
  return "";
}

void JobRun::Start(Plan members) {
  plan_ = std::move(members);
  workers_.resize(plan_.workers_size());
  shards_.resize(plan_.owners_size());
  record_.mutable_status()->set_state(JobStatus::RUNNING);
  on_change_(*this);
}

void JobRun::Fail(const std::string& error, bool bad_input) {
  if (HasEnded(record_.status())) return;
  record_.mutable_status()->set_error(error);
  record_.mutable_status()->set_bad_input(bad_input);
  End(JobStatus::FAILED);
}

void JobRun::End(JobStatus::State state) {
  if (HasEnded(record_.status())) return;
  JobStatus& status = *record_.mutable_status() = Status();
  status.set_state(state);
  status.clear_waiting_for();
  status.clear_seconds_left();
  for (WorkerStatus& worker : *status.mutable_workers()) worker.clear_waiting_for();
  for (ShardStatus& shard : *status.mutable_shards()) shard.clear_waiting_for();
  plan_ = Plan();
  schema_ = Schema();
  workers_.clear();
  shards_.clear();
  open_request_ = 0;
  on_change_(*this);
}

std::optional<int> JobRun::RankOf(const MemberStatus& member) const {
  return member.role() == MemberStatus::WORKER ? IndexOf(plan_.workers(), member.name())
                                               : IndexOf(plan_.owners(), member.name());
}

std::optional<Assignment> JobRun::AssignmentFor(const MemberStatus& member) const {
  const bool worker = member.role() == MemberStatus::WORKER;
  const std::optional<int> rank = RankOf(member);
  if (!rank.has_value() || (!worker && stage_ < Stage::kShardsPrepare)) return std::nullopt;
  Assignment assignment;
  assignment.set_job_id(record_.status().id());
  *assignment.mutable_job() = job();
  assignment.set_rank(*rank);
  if (stage_ == Stage::kWorkersBuild) *assignment.mutable_schema() = schema_;
  if (!worker || stage_ >= Stage::kTraining) *assignment.mutable_plan() = plan_;
  // The final model comes from the shards where they have it, which spares a worker's link a dense
  // copy. In mid-job only a worker has all the chunks at one round.
  const bool from_shards =
      stage_ == Stage::kStoring && OwnersHoldModel(job()) && !job().eval().keep_best();
  if (from_shards ? !worker : worker && *rank == 0) assignment.set_model_request(open_request_);
  return assignment;
}

void JobRun::OnReport(const MemberStatus& member, const TaskReport& report) {
  const std::optional<int> rank = RankOf(member);
  if (!rank.has_value()) return;
  (member.role() == MemberStatus::WORKER ? workers_ : shards_)[*rank] = report;
  if (report.phase() == TaskReport::FAILED) {
    Fail(absl::StrCat(Describe(member), ": ", report.error()), report.bad_input());
  } else if (const absl::Status status = Advance(); !status.ok()) {
    Fail(std::string(status.message()), IsBadInput(status));
  }
}

absl::Status JobRun::Advance() {
  if (stage_ == Stage::kWorkersRead && AllReached(workers_, TaskReport::LOADED))
    return ShareSchema();
  if (stage_ == Stage::kWorkersBuild && AllReached(workers_, TaskReport::READY)) return MakePlan();
  if (stage_ == Stage::kShardsPrepare && AllReached(shards_, TaskReport::READY)) {
    Enter(Stage::kTraining);
  } else if (stage_ == Stage::kTraining && AllReached(workers_, TaskReport::FINISHED)) {
    stage_ = Stage::kStoring;
    open_request_ = 0;
    RequestModel();
  }
  return absl::OkStatus();
}

absl::Status JobRun::ShareSchema() {
  ASSIGN_OR_RETURN(schema_, JoinSchemas(job(), plan_, workers_));
  plan_.mutable_schema()->set_kind(schema_.kind());
  plan_.mutable_schema()->mutable_label()->set_kind(schema_.label().kind());
  Enter(Stage::kWorkersBuild);
  return absl::OkStatus();
}

absl::Status JobRun::MakePlan() {
  RETURN_IF_ERROR(JoinModels(job(), workers_, plan_));
  DealChunks(plan_);
  CutFragments(job(), plan_);
  shards_.resize(plan_.owners_size());
  Enter(Stage::kShardsPrepare);
  return absl::OkStatus();
}

void JobRun::Enter(Stage stage) {
  stage_ = stage;
  on_change_(*this);
}

uint64_t JobRun::RequestModel() {
  if (open_request_ == 0) {
    open_request_ = ++requests_;
    on_change_(*this);
  }
  return open_request_;
}

void JobRun::OnModelStored(uint64_t request, const absl::StatusOr<uint64_t>& hash) {
  if (request != open_request_) return;
  open_request_ = 0;
  last_store_status_ = hash.status();
  if (hash.ok()) record_.mutable_status()->set_model_hash(HashText(*hash));
  if (stage_ != Stage::kStoring) {
    on_change_(*this);
  } else if (!hash.ok()) {
    Fail(absl::StrCat("cannot store the model: ", hash.status().message()));
  } else if (HashText(*hash) != workers_[0].worker().replica_hash()) {
    record_.mutable_status()->clear_model_hash();
    Fail(absl::StrCat("the stored model has the hash ", HashText(*hash), " but the workers' has ",
                      workers_[0].worker().replica_hash()));
  } else {
    End(JobStatus::SUCCEEDED);
  }
}

}  // namespace tandem
