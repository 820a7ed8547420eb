#include "common/aggregate/round_controller.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {

RoundController::RoundController(const Job& job, const Plan* plan)
    : plan_(plan),
      total_examples_(plan->steps() * ExamplesPerStep(job)),
      eval_interval_(job.eval().every_steps() * ExamplesPerStep(job)),
      eval_aggregator_(job, plan) {}

void RoundController::Regroup() {
  reports_.clear();
  eval_aggregator_.Regroup();
}

absl::Status RoundController::Receive(int rank, const RoundControl& message,
                                      const CheckpointOrder& order,
                                      FrameHandler::OutgoingFrames& out) {
  const std::vector<int> everyone = RanksTakingPart(*plan_);
  const auto answer = [&](std::vector<int> to) {
    return Post(out, std::move(to)).mutable_control();
  };
  switch (message.kind_case()) {
    case RoundControl::kReport:
      if (decision_.has_value() && message.report().round() == decision_->round()) {
        *answer({rank})->mutable_decision() = *decision_;
        return absl::OkStatus();
      }
      RETURN_IF_ERROR(AddReport(rank, message.report()));
      if (reports_.size() == everyone.size() && !plan_->paused())
        *answer(everyone)->mutable_decision() = decision_.emplace(Decide(order));
      return absl::OkStatus();
    case RoundControl::kDecision: {
      const RoundDecision& earlier = message.decision();
      if (earlier.round() < rounds()) return absl::OkStatus();
      if (plan_->chunks(0).since() == 0 || earlier.round() > kMostCount ||
          earlier.samples().empty())
        return Invalid("no earlier controller can have made that decision");
      std::erase_if(reports_,
                    [&](const auto& each) { return each.second.round() <= earlier.round(); });
      decision_ = earlier;
      *answer(everyone) = message;
      return absl::OkStatus();
    }
    case RoundControl::kEvalPartial: {
      ASSIGN_OR_RETURN(const std::optional<EvalResult> result,
                       eval_aggregator_.Add(rank, message.eval_partial()));
      if (result.has_value()) *answer(everyone)->mutable_eval_result() = *result;
      return absl::OkStatus();
    }
    case RoundControl::kEvalResult:
      if (eval_aggregator_.Adopt(message.eval_result())) *answer(everyone) = message;
      return absl::OkStatus();
    default:
      return Invalid("the control message is empty");
  }
}

absl::Status RoundController::AddReport(int rank, const RoundReport& report) {
  if (std::min({report.round(), report.examples(), report.samples()}) < 0 ||
      std::max(report.round(), report.examples()) > kMostCount || report.samples() > kMostSamples ||
      report.final_rounds() < 0)
    return Invalid("its counts are impossible");
  if (report.round() < rounds() || reports_.contains(rank)) return absl::OkStatus();
  if (!reports_.empty() && report.round() != reports_.begin()->second.round()) {
    return Invalid("it is for round ", report.round(), " while round ",
                   reports_.begin()->second.round(), " is open");
  }
  reports_[rank] = report;
  return absl::OkStatus();
}

RoundDecision RoundController::Decide(const CheckpointOrder& order) {
  const std::map<int, RoundReport> reports = std::exchange(reports_, {});
  const RoundReport& first = reports.begin()->second;
  RoundDecision decision;
  decision.set_round(first.round());
  decision.set_examples(first.examples());
  decision.mutable_samples()->Resize(plan_->workers_size(), 0);
  bool any_is_last = false;
  bool all_have_finished = true;
  for (const auto& [rank, report] : reports) {
    decision.set_samples(rank, report.samples());
    decision.set_examples(decision.examples() + report.samples());
    if (report.closing()) decision.set_closing(true);
    if (!report.memo().empty()) (*decision.mutable_memos())[rank] = report.memo();
    any_is_last = any_is_last || report.last();
    all_have_finished = all_have_finished && report.finished();
  }

  if (decision_.has_value() && decision_->has_last_round()) {
    decision.set_last_round(decision_->last_round());
  } else if (any_is_last || all_have_finished ||
             (total_examples_ > 0 && decision.examples() >= total_examples_)) {
    decision.set_last_round(first.round() + first.final_rounds());
  }
  // No checkpoint is called once the end is known: a job that resumed from it would skip its final
  // rounds.
  if (decision.has_last_round()) {
    decision.set_evaluate(decision.round() >= decision.last_round());
    return decision;
  }
  decision.set_evaluate(eval_interval_ > 0 &&
                        first.examples() / eval_interval_ != decision.examples() / eval_interval_);
  if (order.number() > called_checkpoint_ && decision.round() + 1 >= order.rounds()) {
    called_checkpoint_ = order.number();
    decision.set_checkpoint(order.number());
    decision.set_halt(order.halt());
  }
  return decision;
}

}  // namespace tandem
