#include "common/aggregate/round_controller.h"

#include <algorithm>
#include <utility>

#include "common/aggregate/policy.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

RoundController::RoundController(const Job& job, const Plan* plan)
    : plan_(plan),
      has_quorum_(Policy::From(job).has_quorum),
      total_examples_(plan->steps() * ExamplesPerStep(job)),
      eval_interval_(job.eval().every_steps() * ExamplesPerStep(job)),
      eval_aggregator_(job, plan),
      direction_check_(job.batch_size()) {}

void RoundController::Regroup() {
  workers_ = RanksTakingPart(*plan_).size();
  reports_.clear();
  finished_.clear();
  eval_aggregator_.Regroup();
  leases_.Regroup(*plan_);
}

absl::StatusOr<bool> RoundController::Adopt(const RoundDecision& earlier) {
  if (earlier.round() < rounds()) return false;
  if (plan_->chunks(0).since() == 0 || earlier.round() > kMostCount || earlier.samples().empty() ||
      !IsValidSize(earlier.size_limit()))
    return Invalid("no earlier controller can have made that decision");
  ASSIGN_OR_RETURN(const BatchSet counted, BatchSet::Parse(earlier.counted_batches()));
  std::erase_if(reports_, [&](const auto& each) { return each.second.round() <= earlier.round(); });
  decision_ = earlier;
  size_limit_.Adopt(earlier);
  leases_.Adopt(counted);
  return true;
}

absl::Status RoundController::AddReport(int rank, const RoundReport& report) {
  if (std::min({report.round(), report.examples(), report.samples()}) < 0 ||
      std::max(report.round(), report.examples()) > kMostCount || report.samples() > kMostSamples ||
      report.final_rounds() < 0 || !IsValidSize(report.update_size()))
    return Invalid("its counts are impossible");
  RETURN_IF_ERROR(BatchSet::Parse(report.batches()).status());
  if (reports_.contains(rank) || (!has_quorum_ && report.round() < rounds()))
    return absl::OkStatus();
  if (!has_quorum_ && !reports_.empty() && report.round() != reports_.begin()->second.round()) {
    return Invalid("it is for round ", report.round(), " while round ",
                   reports_.begin()->second.round(), " is open");
  }
  reports_[rank] = report;
  return absl::OkStatus();
}

bool RoundController::Count(const std::map<int, RoundReport>& reports, RoundDecision& decision) {
  decision.mutable_samples()->Resize(plan_->workers_size(), 0);
  bool any_is_last = false;
  std::map<int, BatchSet> batches;
  for (const auto& [rank, report] : reports) {
    decision.set_samples(rank, report.samples());
    decision.set_examples(decision.examples() + report.samples());
    batches[rank] = BatchSet::Parse(report.batches()).value_or(BatchSet());
    any_is_last = any_is_last || report.last();
    if (report.finished()) finished_.insert(rank);
    if (report.round() < decision.round()) {
      LateUpdate& late = *decision.add_late();
      late.set_rank(rank);
      late.set_round(report.round());
      late.set_samples(report.samples());
      continue;
    }
    if (has_quorum_) decision.add_on_time(rank);
    if (report.closing()) decision.set_closing(true);
    if (!report.memo().empty()) (*decision.mutable_memos())[rank] = report.memo();
  }
  size_limit_.Decide(*plan_, reports, decision);
  direction_check_.Decide(*plan_, reports, decision);
  leases_.CountRound(batches);
  *decision.mutable_counted_batches() = leases_.counted().ToField();
  return any_is_last || finished_.size() == workers_ ||
         (total_examples_ > 0 && decision.examples() >= total_examples_);
}

const RoundDecision& RoundController::Decide(int64_t round, const CheckpointOrder& order) {
  const RoundDecision before = std::exchange(decision_, std::nullopt).value_or(RoundDecision());
  const std::map<int, RoundReport> reports = std::exchange(reports_, {});
  // Under a quorum every worker may have passed, but not in the first round.
  const auto on_time =
      std::ranges::find(reports, round, [](const auto& each) { return each.second.round(); });
  const int64_t examples =
      on_time != reports.end() ? on_time->second.examples() : before.examples();

  RoundDecision& decision = decision_.emplace();
  decision.set_round(round);
  decision.set_examples(examples);
  const bool ending = Count(reports, decision) || before.ending();
  // Whether every update that any worker has pushed is in the model after this round.
  const bool settled =
      !has_quorum_ || (before.awaits_all() && std::cmp_equal(decision.on_time_size(), workers_));
  const bool checkpoint_is_due = order.number() > called_checkpoint_ && round + 1 >= order.rounds();
  if (has_quorum_) {
    decision.set_ending(ending);
    decision.set_awaits_all(ending || (checkpoint_is_due && order.halt()));
    decision.set_generation(plan_->generation());
    if (const std::optional<EvalResult>& result = eval_aggregator_.eval_result();
        result.has_value() && result->rounds() == round)
      *decision.mutable_eval_result() = *result;
  }

  if (before.has_last_round()) {
    decision.set_last_round(before.last_round());
  } else if (ending && settled) {
    decision.set_last_round(round + reports.begin()->second.final_rounds());
  }
  // No checkpoint is called once the end is known: a job that resumed from it would skip its final
  // rounds.
  if (ending || decision.has_last_round()) {
    decision.set_evaluate(decision.has_last_round() && round >= decision.last_round());
    return decision;
  }
  decision.set_evaluate(eval_interval_ > 0 &&
                        examples / eval_interval_ != decision.examples() / eval_interval_);
  if (checkpoint_is_due && (settled || !order.halt())) {
    called_checkpoint_ = order.number();
    decision.set_checkpoint(order.number());
    decision.set_halt(order.halt());
  }
  return decision;
}

}  // namespace tandem
