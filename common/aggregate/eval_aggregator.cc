#include "common/aggregate/eval_aggregator.h"

#include <algorithm>
#include <cmath>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

// A share is overdue this many seconds, and twice the first share's time, after that one came.
constexpr double kShareGraceSeconds = 0.1;

bool IsPossible(const EvalPartial& eval_partial, int workers) {
  const auto possible = [&](const auto& bin) {
    return bin.second >= 0 && bin.second <= eval_partial.examples();
  };
  const auto is_sum_of_shares = [&](double sum) {
    return sum >= 0 && sum <= static_cast<double>(eval_partial.examples());
  };
  return is_sum_of_shares(eval_partial.recall_sum()) && is_sum_of_shares(eval_partial.ndcg_sum()) &&
         eval_partial.correct() >= 0 && eval_partial.correct() <= eval_partial.examples() &&
         eval_partial.examples() <= kMostSamples &&
         std::ranges::all_of(eval_partial.negatives(), possible) &&
         std::ranges::all_of(eval_partial.positives(), possible) &&
         std::isfinite(eval_partial.loss_sum()) && eval_partial.seconds() >= 0 &&
         eval_partial.share() >= 0 && eval_partial.share() < std::max(eval_partial.shares(), 1) &&
         eval_partial.shares() <= workers;
}

}  // namespace

EvalAggregator::EvalAggregator(const Job& job, const Plan* plan)
    : plan_(plan), objective_(plan->schema()) {
  if (job.stop().has_target()) target_ = job.stop().target();
}

void EvalAggregator::Adopt(const EvalResult& eval_result, OutgoingFrames& out) {
  if (eval_result_.has_value() && eval_result.rounds() <= eval_result_->rounds()) return;
  eval_result_ = eval_result;
  result_is_of_this_generation_ = false;
  if (open_.first.has_value() && open_.first->rounds() <= eval_result.rounds()) open_ = {};
  *Post(out, RanksTakingPart(*plan_)).mutable_control()->mutable_eval_result() = *eval_result_;
}

// A worker that comes after the result is compared with that, unless the result's hash is a sum of
// the workers' shards.
absl::Status EvalAggregator::CheckReplica(int rank, const EvalPartial& eval_partial) const {
  std::string others = "the others have ";
  uint64_t hash = eval_partial.replica_hash();
  if (open_.first.has_value() && open_.first->rounds() == eval_partial.rounds()) {
    others = absl::StrCat("worker ", plan_->workers(open_.first_rank).name(), " has ");
    hash = open_.first->replica_hash();
  } else if (eval_result_.has_value() && eval_result_->rounds() == eval_partial.rounds() &&
             result_is_of_this_generation_ && eval_partial.has_seconds()) {
    hash = eval_result_->replica_hash();
  }
  if (eval_partial.may_differ() || eval_partial.replica_hash() == hash) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("after ", eval_partial.rounds(),
                                          " rounds the replicas differ: ", others, HashText(hash),
                                          ", and worker ", plan_->workers(rank).name(), " has ",
                                          HashText(eval_partial.replica_hash())));
}

absl::Status EvalAggregator::Add(int rank, const EvalPartial& eval_partial, double now,
                                 OutgoingFrames& out) {
  RETURN_IF_ERROR(CheckReplica(rank, eval_partial));
  if (eval_result_.has_value() && eval_partial.rounds() <= eval_result_->rounds()) {
    *Post(out, RanksTakingPart(*plan_)).mutable_control()->mutable_eval_result() = *eval_result_;
    return absl::OkStatus();
  }
  if (!IsPossible(eval_partial, plan_->workers_size()))
    return Invalid("the evaluation's counts are impossible");
  if (!open_.first.has_value()) {
    open_.first = eval_partial;
    open_.first_rank = rank;
  } else if (eval_partial.rounds() != open_.first->rounds()) {
    return Invalid("no evaluation is due after round ", eval_partial.rounds());
  }
  open_.answered.insert(rank);
  if (eval_partial.shares() > 0) {
    std::map<int, EvalPartial>& shares = open_.partials[eval_partial.shares()];
    const bool news = shares.try_emplace(eval_partial.share(), eval_partial).second;
    if (std::ssize(shares) == eval_partial.shares()) {
      Adopt(Judge(shares), out);
      result_is_of_this_generation_ = true;
      return absl::OkStatus();
    }
    if (news && eval_partial.has_seconds() && !open_.deadline.has_value())
      open_.deadline = now + 2 * eval_partial.seconds() + kShareGraceSeconds;
  }
  if (open_.answered.size() == RanksTakingPart(*plan_).size()) DealAgain(out);
  return absl::OkStatus();
}

void EvalAggregator::Tick(double now, OutgoingFrames& out) {
  if (open_.deadline.has_value() && now >= *open_.deadline) DealAgain(out);
}

void EvalAggregator::DealAgain(OutgoingFrames& out) {
  EvalOrder& order = *Post(out, RanksTakingPart(*plan_)).mutable_control()->mutable_eval_order();
  order.set_rounds(open_.first.value_or(EvalPartial()).rounds());
  order.mutable_ranks()->Assign(open_.answered.begin(), open_.answered.end());
  open_.answered.clear();
  open_.deadline.reset();
}

EvalResult EvalAggregator::Judge(const std::map<int, EvalPartial>& shares) const {
  const EvalPartial& any = shares.begin()->second;
  EvalPartial sum;
  uint64_t hash = any.replica_hash();
  for (const auto& [share, part] : shares) {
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
