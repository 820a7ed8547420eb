#include "server/coordinator/job/planned_stop.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/codec/codec.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

// Signals that are meant for all workers reach them within this time. Until it has passed none is
// let go, so that the job stops with all of them.
constexpr double kSignalSpreadSeconds = 1;
// A stop goes ahead with no checkpoint after this long with no step, round or file; sooner if the
// job lacks a member that it cannot do without; or after this many failures to store one.
constexpr double kStalledSeconds = 300;
constexpr double kHeldUpSeconds = 15;
constexpr int kMostFailures = 3;

bool GoesOnWithoutStoppingWorkers(const JobRun& run) {
  const AttemptState& state = run.state();
  std::vector<int> staying = RanksTakingPart(run.plan());
  std::erase_if(staying, [&](int rank) { return run.IsStopping(MemberStatus::WORKER, rank); });
  const auto holds_model = [&](int rank) {
    return run.plan().workers(rank).standing() == Plan::Worker::HOLDER;
  };
  const auto has_batches = [&](int rank) {
    return !state.members.WorkerReport(rank).out_of_batches();
  };
  return run.recovery().CanReplace(MemberStatus::WORKER) &&
         std::ssize(staying) >= run.FewestWorkers() && std::ranges::any_of(staying, holds_model) &&
         std::ranges::any_of(staying, has_batches);
}

// Chunks can move at no loss only if their owner keeps nothing between rounds.
bool GoesOnWithoutStoppingShards(const JobRun& run) {
  const Tickets stopping = StoppingShards(run);
  return !HasResiduals(run.job()) && run.job().sync().outer().momentum() == 0 &&
         std::ssize(stopping) < run.plan().owners_size() && RangesSurvive(run.plan(), stopping);
}

// Empty unless the job must stop at a checkpoint.
std::string ReasonToHalt(const JobRun& run) {
  const AttemptState& state = run.state();
  if (!run.running() || !state.has_begun) return "";
  if (run.record().has_ending()) return "it is to end";
  if (run.term().stopping) return "the coordinator is stopping";
  for (int rank = 0; rank < run.plan().owners_size(); ++rank) {
    if (run.IsStopping(MemberStatus::SHARD, rank) &&
        (state.stage == Stage::kStoring || !GoesOnWithoutStoppingShards(run)))
      return absl::StrCat("shard ", run.plan().owners(rank).name(), " is stopping");
  }
  for (const int rank : RanksTakingPart(run.plan())) {
    if (run.plan().workers(rank).standing() == Plan::Worker::HOLDER &&
        run.IsStopping(MemberStatus::WORKER, rank) &&
        (state.stage == Stage::kStoring || !GoesOnWithoutStoppingWorkers(run)))
      return absl::StrCat("worker ", run.plan().workers(rank).name(), " is stopping");
  }
  return "";
}

void OrderHandIns(JobRun& run) {
  AttemptState& state = run.state();
  for (const Plan::Worker& worker : run.plan().workers()) {
    if (run.registry().SecondsStopping({MemberStatus::WORKER, worker.name()},
                                       worker.incarnation()) >= kSignalSpreadSeconds &&
        state.handing_in.insert(worker.ticket()).second) {
      run.OnOrdersChanged();
    }
  }
}

}  // namespace

Tickets StoppingShards(const JobRun& run) {
  Tickets stopping;
  for (int rank = 0; rank < run.plan().owners_size(); ++rank) {
    if (run.IsStopping(MemberStatus::SHARD, rank))
      stopping.insert(run.plan().owners(rank).ticket());
  }
  return stopping;
}

void ReviewStop(JobRun& run) {
  AttemptState& state = run.state();
  if (run.record().has_ending() && !state.has_begun) return run.EndAsRecorded();
  const std::string reason = ReasonToHalt(run);
  if (reason.empty()) {
    state.halt.reset();
    if (run.running()) OrderHandIns(run);
  } else {
    Halt& halt = state.halt.has_value() ? *state.halt : state.halt.emplace();
    halt.reason = reason;
    int64_t progress = state.pieces_stored;
    for (const int rank : RanksTakingPart(run.plan()))
      progress += state.members.WorkerReport(rank).worker().steps() +
                  state.members.WorkerReport(rank).worker().rounds();
    if (std::exchange(halt.progress, progress) != progress) halt.progressed_at = run.term().now;
    const double patience = state.held_up_by.empty() ? kStalledSeconds : kHeldUpSeconds;
    if (!halt.given_up &&
        (run.term().now - halt.progressed_at > patience || halt.failures >= kMostFailures)) {
      halt.given_up = true;
      run.NoteFault(reason + ", and its checkpoint makes no progress, so that is given up");
    }
    if (halt.given_up && run.record().has_ending()) return run.EndAsRecorded();
  }
  if (state.checkpointer.has_value()) state.checkpointer->SetHalting(run.halting());
}

void OnHalted(JobRun& run) {
  AttemptState& state = run.state();
  if (run.record().has_ending()) return run.EndAsRecorded();
  run.record().set_stopped_workers(static_cast<int>(RanksTakingPart(run.plan()).size()));
  run.record().set_stopped_shards(run.plan().owners_size());
  // Shards that hold a copy of every range between them have room for the table.
  const Tickets stopping = StoppingShards(run);
  const int spared = RangesSurvive(run.plan(), stopping) ? static_cast<int>(stopping.size()) : 0;
  run.record().set_table_shards(std::max(TableShards(run.plan()) - spared, 0));
  run.Note(absl::StrCat(state.halt.value_or(Halt()).reason,
                        "; the job waits to go on from that checkpoint"));
  run.ReturnToQueue();
}

std::optional<std::string> BeforeCoordinatorStops(const JobRun& run) {
  return run.halting() ? std::optional(run.WaitingFor()) : std::nullopt;
}

std::optional<std::string> BeforeMemberStops(const JobRun& run, const MemberKey& member,
                                             uint64_t incarnation) {
  const AttemptState& state = run.state();
  const std::optional<int> rank = state.members.RankOf(member);
  if (!rank.has_value() || state.members.IncarnationOf(member.first, *rank) != incarnation ||
      !state.has_begun)
    return std::nullopt;
  const bool worker = member.first == MemberStatus::WORKER;
  if (worker && !TakesPart(run.plan().workers(*rank))) return std::nullopt;
  if (state.halt.has_value()) return BeforeCoordinatorStops(run);
  if (!worker || run.plan().workers(*rank).standing() != Plan::Worker::HOLDER ||
      state.members.WorkerReport(*rank).handed_in() || !state.held_up_by.empty() ||
      run.registry().SecondsStopping(member, incarnation) > kStalledSeconds)
    return std::nullopt;
  return "its last steps to reach the other workers";
}

}  // namespace tandem
