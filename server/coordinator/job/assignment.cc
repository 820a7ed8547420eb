#include "server/coordinator/job/assignment.h"

#include "common/placement/plan.h"
#include "common/schema/reading_rules.h"

namespace tandem {

std::optional<Assignment> AssignmentFor(const JobRun& run, const MemberKey& member,
                                        uint64_t incarnation) {
  const AttemptState& state = run.state();
  const bool worker = member.first == MemberStatus::WORKER;
  const std::optional<int> rank = state.members.RankOf(member);
  const Stage first = worker                                ? Stage::kWorkersRead
                      : member.first == MemberStatus::SHARD ? Stage::kShardsPrepare
                                                            : Stage::kTraining;
  if (!rank.has_value() || state.stage < first ||
      incarnation != state.members.IncarnationOf(member.first, *rank)) {
    return std::nullopt;
  }
  Assignment assignment;
  assignment.set_job_id(run.id());
  *assignment.mutable_job() = run.job();
  // An export's files may be large, and only the coordinator needs them.
  if (run.job().model().has_guest())
    assignment.mutable_job()->mutable_model()->mutable_guest()->clear_export_();
  assignment.set_rank(*rank);
  assignment.set_ticket(state.members.TicketOf(member.first, *rank));
  const Plan::Worker::Standing standing =
      worker ? run.plan().workers(*rank).standing() : Plan::Worker::HOLDER;
  if (state.stage == Stage::kWorkersBuild || standing == Plan::Worker::CANDIDATE)
    *assignment.mutable_schema() = run.schema();
  if (assignment.has_schema() ||
      (state.stage == Stage::kWorkersRead && !state.attempt.checkpoint().empty())) {
    *assignment.mutable_reading_rules() = ReadingRulesOf(run.schema());
  }
  if (worker && (state.stage < Stage::kTraining || standing == Plan::Worker::CANDIDATE))
    return assignment;

  *assignment.mutable_plan() = run.plan();
  if (worker) assignment.set_trace_request(state.trace_request);
  if (member.first == MemberStatus::RELAY) return assignment;
  if (!worker && *rank < TableShards(run.plan())) assignment.set_table_request(state.model_request);
  if (worker ? standing == Plan::Worker::HOLDER : state.stage == Stage::kShardsPrepare) {
    assignment.set_resume_from(state.attempt.checkpoint());
  }
  if (state.checkpointer.has_value())
    *assignment.mutable_checkpoint() = state.checkpointer->order();
  assignment.mutable_checkpoint()->set_closed(run.last_closed_checkpoint());
  if (worker) assignment.set_hand_in(state.handing_in.contains(assignment.ticket()));
  // The final model comes from the shards where they have it, which spares a worker's link a dense
  // copy. In mid-job only a worker has all the chunks at one round.
  const bool from_shards = state.stage == Stage::kStoring &&
                           OwnersHoldModel(run.job(), run.plan()) && !run.job().eval().keep_best();
  const bool has_unique_part = !run.recovery().CanReplace(MemberStatus::WORKER);
  if (from_shards ? !worker : worker && (has_unique_part || rank == state.members.FirstHolder()))
    assignment.set_model_request(state.model_request);
  return assignment;
}

}  // namespace tandem
