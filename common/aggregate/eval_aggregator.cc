#include "common/aggregate/eval_aggregator.h"

#include <algorithm>
#include <cmath>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {

EvalAggregator::EvalAggregator(const Job& job, const Plan* plan)
    : plan_(plan), objective_(plan->schema()) {
  if (job.stop().has_target()) target_ = job.stop().target();
}

void EvalAggregator::Regroup() { eval_partials_.clear(); }

bool EvalAggregator::Adopt(const EvalResult& eval_result) {
  if (eval_result_.has_value() && eval_result.rounds() <= eval_result_->rounds()) return false;
  eval_result_ = eval_result;
  std::erase_if(eval_partials_,
                [&](const auto& entry) { return entry.second.rounds() <= eval_result.rounds(); });
  return true;
}

absl::StatusOr<std::optional<EvalResult>> EvalAggregator::Add(int rank,
                                                              const EvalPartial& eval_partial) {
  if (eval_result_.has_value() && eval_partial.rounds() <= eval_result_->rounds())
    return eval_result_;
  const auto possible = [&](const auto& bin) {
    return bin.second >= 0 && bin.second <= eval_partial.examples();
  };
  if (eval_partial.correct() < 0 || eval_partial.correct() > eval_partial.examples() ||
      eval_partial.examples() > kMostSamples ||
      !std::ranges::all_of(eval_partial.negatives(), possible) ||
      !std::ranges::all_of(eval_partial.positives(), possible) ||
      !std::isfinite(eval_partial.loss_sum())) {
    return Invalid("the evaluation's counts are impossible");
  }
  if (!eval_partials_.empty()) {
    const auto& [other, first] = *eval_partials_.begin();
    if (eval_partial.rounds() != first.rounds())
      return Invalid("no evaluation is due after round ", eval_partial.rounds());
    if (!eval_partial.may_differ() && eval_partial.replica_hash() != first.replica_hash()) {
      return absl::InternalError(absl::StrCat(
          "after ", eval_partial.rounds(), " rounds the replicas differ: worker ",
          plan_->workers(other).name(), " has ", HashText(first.replica_hash()), " and worker ",
          plan_->workers(rank).name(), " has ", HashText(eval_partial.replica_hash())));
    }
  }
  eval_partials_[rank] = eval_partial;
  if (eval_partials_.size() < RanksTakingPart(*plan_).size()) return std::nullopt;
  Adopt(Judge(eval_partial));
  return eval_result_;
}

EvalResult EvalAggregator::Judge(const EvalPartial& any) const {
  EvalPartial sum;
  uint64_t hash = any.replica_hash();
  for (const auto& [rank, part] : eval_partials_) {
    AddEvalPartial(part, sum);
    hash += part.shard_hash();
  }

  EvalResult eval_result;
  eval_result.set_rounds(any.rounds());
  eval_result.set_replica_hash(hash);
  eval_result.set_stop(any.last());
  if (sum.examples() > 0) {
    *eval_result.mutable_metrics() = objective_.Measure(sum);
    if (target_.has_value() && objective_.Reached(eval_result.metrics(), *target_))
      eval_result.set_stop(true);
  }
  return eval_result;
}

}  // namespace tandem
