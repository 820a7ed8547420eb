#include "server/coordinator/job/stages.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"
#include "server/coordinator/job/findings.h"
#include "server/coordinator/job/planned_stop.h"
#include "server/coordinator/job/recovery.h"
#include "server/coordinator/job/result_warnings.h"
#include "server/coordinator/job/stored_files.h"
#include "server/coordinator/job/table_backups.h"

namespace tandem {
namespace {

absl::Status ShareSchema(JobRun& run) {
  AttemptState& state = run.state();
  RETURN_IF_ERROR(run.worker_kind().JoinData(run));
  Schema& kinds = *state.attempt.mutable_plan()->mutable_schema();
  kinds.set_kind(run.schema().kind());
  kinds.mutable_label()->set_kind(run.schema().label().kind());
  state.stage = Stage::kWorkersBuild;
  run.OnOrdersChanged();
  return absl::OkStatus();
}

absl::Status MakePlan(JobRun& run) {
  AttemptState& state = run.state();
  Plan& plan = *state.attempt.mutable_plan();
  RETURN_IF_ERROR(JoinModels(state.members.WorkerReports(), plan));
  if (const std::optional<Manifest> saved = std::exchange(state.resume_manifest, std::nullopt)) {
    if (const absl::Status same = CheckSameLayout(saved->layout(), plan.layout()); !same.ok()) {
      return Invalid("checkpoint ", state.attempt.checkpoint(), " ", same.message());
    }
    plan.set_only_workers_hold_model(true);
  }
  run.worker_kind().CompletePlan(run);
  run.record().set_parameters(ParameterCount(plan.layout()));
  DealChunks(plan);
  CutFragments(run.job(), plan);
  PlaceTable(run);
  plan.set_generation(run.term().NextNumber());
  // A table takes on further shards, as far as it has ranges for them.
  const int for_table = ShardsWanted(run.job()) > 0
                            ? std::min(ShardsWanted(run.job()), plan.ranges_size())
                            : plan.ranges_size();
  state.attempt.set_shards(
      std::max({plan.owners_size(), run.record().stopped_shards(), for_table}));
  // Its first order goes out with the plan.
  state.checkpointer.emplace(run.job().checkpoint(), &run.term(), run.record().status().rounds());
  state.stage = Stage::kShardsPrepare;
  run.OnOrdersChanged();
  return absl::OkStatus();
}

void StartTraining(JobRun& run) {
  AttemptState& state = run.state();
  state.stage = Stage::kTraining;
  run.record().set_has_trained(true);
  run.record().clear_stopped_workers();
  run.record().clear_stopped_shards();
  run.Note(absl::StrCat("training on ", run.plan().workers_size(), " worker(s)",
                        WorkersOwn(run.plan())
                            ? ", with the plan " + PlanName(run.job(), run.plan())
                            : absl::StrCat(" and ", run.plan().owners_size(), " shard(s)")));
}

absl::Status AdvanceStage(JobRun& run) {
  AttemptState& state = run.state();
  const auto all = [&](TaskReport::Phase phase, MemberStatus::Role role) {
    return state.members.Before(phase, role).empty();
  };
  if (state.stage == Stage::kWorkersRead && all(TaskReport::LOADED, MemberStatus::WORKER))
    return ShareSchema(run);
  if (state.stage == Stage::kWorkersBuild && all(TaskReport::READY, MemberStatus::WORKER))
    return MakePlan(run);
  if (state.stage == Stage::kShardsPrepare && all(TaskReport::READY, MemberStatus::SHARD)) {
    StartTraining(run);
  } else if (state.stage == Stage::kTraining && all(TaskReport::FINISHED, MemberStatus::WORKER) &&
             state.checkpointer.has_value()) {
    for (const int rank : RanksTakingPart(run.plan())) {
      if (const std::string& rejection = state.members.WorkerReport(rank).error();
          !rejection.empty())
        run.EndAfterCheckpoint(JobStatus::FAILED, rejection);
    }
    WarnOfDoubtfulResult(run);
    state.stage = Stage::kStoring;
    state.model_request = 0;
    state.model_failures = 0;
    if (run.job().checkpoint().at_end()) {
      state.checkpointer->Request(/*at_once=*/true);
    } else {
      state.checkpointer.reset();
    }
  }
  if (state.stage == Stage::kStoring) StoreResultsOrEnd(run);
  return absl::OkStatus();
}

}  // namespace

void ReviewJob(JobRun& run, const Idle& idle) {
  ReviewStop(run);
  if (run.running()) ReviewMembers(run, idle);
  ReviewStop(run);
  if (run.running()) {
    if (const absl::Status status = AdvanceStage(run); !status.ok())
      run.Fail(std::string(status.message()), IsBadInput(status));
  }
  run.Announce();
}

}  // namespace tandem
