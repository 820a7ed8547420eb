#include "common/aggregate/eval_aggregator.h"

#include <algorithm>
#include <cmath>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {

bool HasResiduals(const Job& job, const Plan& plan) {
  const int64_t parameters = ParameterCount(plan.layout());
  return !Codec::ForPush(job, parameters).lossless() || !Codec::ForPull(job, parameters).lossless();
}

bool HasClosingRounds(const Job& job, const Plan& plan) {
  return HasGuests(job) || HasResiduals(job, plan);
}

Milestones::Milestones(const Job& job, const Plan& plan)
    : total_(plan.steps() * ExamplesPerStep(job)),
      interval_(job.eval().every_steps() * ExamplesPerStep(job)) {}

Referee::Referee(const Job& job, const Plan* plan)
    : plan_(plan),
      sharded_(job.plan().sharded()),
      identical_(ReplicasAreIdentical(job)),
      objective_(plan->schema()) {
  if (job.stop().has_target()) target_ = job.stop().target();
}

void Referee::Regroup() { tallies_.clear(); }

bool Referee::Adopt(const Verdict& verdict) {
  if (verdict_.has_value() && verdict.rounds() <= verdict_->rounds()) return false;
  verdict_ = verdict;
  std::erase_if(tallies_,
                [&](const auto& entry) { return entry.second.rounds() <= verdict.rounds(); });
  return true;
}

absl::StatusOr<std::optional<Verdict>> Referee::Add(int rank, const Tally& tally) {
  if (verdict_.has_value() && tally.rounds() <= verdict_->rounds()) return verdict_;
  const auto possible = [&](const auto& bin) {
    return bin.second >= 0 && bin.second <= tally.examples();
  };
  if (tally.correct() < 0 || tally.correct() > tally.examples() ||
      tally.examples() > kMostSamples || !std::ranges::all_of(tally.negatives(), possible) ||
      !std::ranges::all_of(tally.positives(), possible) || !std::isfinite(tally.loss_sum())) {
    return Invalid("the tally's counts are impossible");
  }
  if (!tallies_.empty()) {
    const auto& [other, first] = *tallies_.begin();
    if (tally.rounds() != first.rounds())
      return Invalid("no tally is due after round ", tally.rounds());
    if (identical_ && tally.replica_hash() != first.replica_hash()) {
      return absl::InternalError(absl::StrCat(
          "after ", tally.rounds(), " rounds the replicas differ: worker ",
          plan_->workers(other).name(), " has ", HashText(first.replica_hash()), " and worker ",
          plan_->workers(rank).name(), " has ", HashText(tally.replica_hash())));
    }
  }
  tallies_[rank] = tally;
  if (tallies_.size() < RanksTakingPart(*plan_).size()) return std::nullopt;
  Adopt(Judge(tally));
  return verdict_;
}

Verdict Referee::Judge(const Tally& any) const {
  Tally sum;
  for (const auto& [rank, part] : tallies_) AddTally(part, sum);
  uint64_t shards = 0;
  for (const auto& [rank, part] : tallies_) shards += part.shard_hash();
  Verdict verdict;
  verdict.set_rounds(any.rounds());
  verdict.set_replica_hash(sharded_ ? shards : any.replica_hash());
  verdict.set_stop(any.last());
  if (sum.examples() > 0) {
    *verdict.mutable_metrics() = objective_.Measure(sum);
    if (target_.has_value() && objective_.Reached(verdict.metrics(), *target_))
      verdict.set_stop(true);
  }
  return verdict;
}

}  // namespace tandem
