#include "common/sync/referee.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"
#include "common/sync/reducer.h"

namespace tandem {

Milestones::Milestones(const Job& job, const Plan& plan)
    : total_(plan.steps() * ExamplesPerStep(job)),
      interval_(job.eval().every_steps() * ExamplesPerStep(job)) {}

Referee::Referee(const Job& job, const Plan* plan)
    : plan_(plan), objective_(plan->schema()), tallies_(plan->workers_size()) {
  if (job.stop().has_target()) target_ = job.stop().target();
}

void Referee::Await(int64_t rounds, bool last) {
  open_ = true;
  rounds_ = rounds;
  last_ = last;
  std::ranges::fill(tallies_, std::nullopt);
}

absl::StatusOr<std::optional<Verdict>> Referee::Add(int rank, const Tally& tally) {
  if (tally.rounds() > rounds_) return Invalid("no tally is due after round ", tally.rounds());
  if (tally.rounds() < rounds_ || !Awaits(rank)) return std::nullopt;
  if (tally.correct() < 0 || tally.correct() > tally.examples() ||
      tally.examples() > kMostSamples || !std::isfinite(tally.loss_sum())) {
    return Invalid("the tally's counts are impossible");
  }
  tallies_[rank] = tally;

  int64_t examples = 0;
  int64_t correct = 0;
  double loss = 0;
  for (int other = 0; other < plan_->workers_size(); ++other) {
    const std::optional<Tally>& part = tallies_[other];
    if (!part.has_value()) return std::nullopt;
    if (part->replica_hash() != tally.replica_hash()) {
      return absl::InternalError(absl::StrCat(
          "after ", rounds_, " rounds the replicas differ: worker ", plan_->workers(other).name(),
          " has ", HashText(part->replica_hash()), " and worker ", plan_->workers(rank).name(),
          " has ", HashText(tally.replica_hash())));
    }
    examples += part->examples();
    correct += part->correct();
    loss += part->loss_sum();
  }
  open_ = false;
  Verdict verdict;
  verdict.set_rounds(rounds_);
  verdict.set_stop(last_);
  if (examples > 0) {
    *verdict.mutable_metrics() = objective_.Measure(examples, correct, loss);
    if (target_.has_value() && objective_.Reached(verdict.metrics(), *target_))
      verdict.set_stop(true);
  }
  return verdict;
}

}  // namespace tandem
