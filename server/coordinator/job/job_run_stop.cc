// A JobRun's planned stops: a cancel, and members or a coordinator that have been told to stop.
//
// A job that can go on without its stopping members has them hand in what they hold, and lets them
// go. Any other halts at a checkpoint, and then ends or waits in the queue to start from it.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/aggregate/eval_aggregator.h"
#include "common/placement/plan.h"
#include "server/coordinator/job/job_run.h"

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

}  // namespace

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

bool JobRun::IsStopping(MemberStatus::Role role, int rank) const {
  const std::string& name =
      role == MemberStatus::WORKER ? plan().workers(rank).name() : plan().owners(rank).name();
  return registry_->SecondsStopping({role, name}, members_.IncarnationOf(role, rank)).has_value();
}

bool JobRun::GoesOnWithoutStoppingWorkers() const {
  std::vector<int> staying = RanksTakingPart(plan());
  std::erase_if(staying, [this](int rank) { return IsStopping(MemberStatus::WORKER, rank); });
  const auto holds_model = [this](int rank) {
    return plan().workers(rank).standing() == Plan::Worker::HOLDER;
  };
  const auto has_batches = [this](int rank) {
    return !members_.WorkerReport(rank).out_of_batches();
  };
  return !job().plan().sharded() && std::ssize(staying) >= FewestWorkers() &&
         std::ranges::any_of(staying, holds_model) && std::ranges::any_of(staying, has_batches);
}

// Chunks can move at no loss only if their owner keeps nothing between rounds.
bool JobRun::GoesOnWithoutStoppingShards() const {
  if (plan().layout().has_table() || HasResiduals(job(), plan()) ||
      job().sync().outer().momentum() > 0)
    return false;
  for (int rank = 0; rank < plan().owners_size(); ++rank) {
    if (!IsStopping(MemberStatus::SHARD, rank)) return true;
  }
  return false;
}

std::string JobRun::ReasonToHalt() const {
  if (!running() || !has_begun_) return "";
  if (record_.has_ending()) return "it is to end";
  if (term_->stopping) return "the coordinator is stopping";
  for (int rank = 0; rank < plan().owners_size(); ++rank) {
    if (IsStopping(MemberStatus::SHARD, rank) &&
        (stage_ == Stage::kStoring || !GoesOnWithoutStoppingShards()))
      return absl::StrCat("shard ", plan().owners(rank).name(), " is stopping");
  }
  for (const int rank : RanksTakingPart(plan())) {
    if (plan().workers(rank).standing() == Plan::Worker::HOLDER &&
        IsStopping(MemberStatus::WORKER, rank) &&
        (stage_ == Stage::kStoring || !GoesOnWithoutStoppingWorkers()))
      return absl::StrCat("worker ", plan().workers(rank).name(), " is stopping");
  }
  return "";
}

void JobRun::ReviewStop() {
  if (record_.has_ending() && !has_begun_) return EndAsRecorded();
  const std::string reason = ReasonToHalt();
  if (reason.empty()) {
    halt_.reset();
    if (running()) OrderHandIns();
  } else {
    Halt& halt = halt_.has_value() ? *halt_ : halt_.emplace();
    halt.reason = reason;
    int64_t progress = pieces_stored_;
    for (const int rank : RanksTakingPart(plan()))
      progress += members_.WorkerReport(rank).worker().steps() +
                  members_.WorkerReport(rank).worker().rounds();
    if (std::exchange(halt.progress, progress) != progress) halt.progressed_at = term_->now;
    const double patience = held_up_by_.empty() ? kStalledSeconds : kHeldUpSeconds;
    if (!halt.given_up &&
        (term_->now - halt.progressed_at > patience || halt.failures >= kMostFailures)) {
      halt.given_up = true;
      NoteFault(reason + ", and its checkpoint makes no progress, so that is given up");
    }
    if (halt.given_up && record_.has_ending()) return EndAsRecorded();
  }
  if (checkpointer_.has_value()) checkpointer_->SetHalting(halting());
}

void JobRun::OrderHandIns() {
  for (const Plan::Worker& worker : plan().workers()) {
    if (registry_->SecondsStopping({MemberStatus::WORKER, worker.name()}, worker.incarnation()) >=
            kSignalSpreadSeconds &&
        handing_in_.insert(worker.ticket()).second) {
      orders_changed_ = true;
    }
  }
}

void JobRun::OnHalted() {
  if (record_.has_ending()) return EndAsRecorded();
  record_.set_stopped_workers(static_cast<int>(RanksTakingPart(plan()).size()));
  record_.set_stopped_shards(plan().owners_size());
  if (plan().layout().has_table()) record_.set_table_shards(plan().owners_size());
  Note(
      absl::StrCat(halt_.value_or(Halt()).reason, "; the job waits to go on from that checkpoint"));
  ReturnToQueue();
}

std::optional<std::string> JobRun::BeforeCoordinatorStops() const {
  return halting() ? std::optional(WaitingFor()) : std::nullopt;
}

std::optional<std::string> JobRun::BeforeMemberStops(const MemberKey& member,
                                                     uint64_t incarnation) const {
  const std::optional<int> rank = members_.RankOf(member);
  if (!rank.has_value() || members_.IncarnationOf(member.first, *rank) != incarnation ||
      !has_begun_)
    return std::nullopt;
  const bool worker = member.first == MemberStatus::WORKER;
  if (worker && !TakesPart(plan().workers(*rank))) return std::nullopt;
  if (halt_.has_value()) return BeforeCoordinatorStops();
  if (!worker || plan().workers(*rank).standing() != Plan::Worker::HOLDER ||
      members_.WorkerReport(*rank).handed_in() || !held_up_by_.empty() ||
      registry_->SecondsStopping(member, incarnation) > kStalledSeconds)
    return std::nullopt;
  return "its last steps to reach the other workers";
}

}  // namespace tandem
