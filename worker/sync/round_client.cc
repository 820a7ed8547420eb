#include "worker/sync/round_client.h"

#include <algorithm>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/schema/objective.h"
#include "kernels/ops/portable.h"

namespace tandem {

ResumePoint ResumePoint::Of(const CheckpointReader& checkpoint, const Job& job, Turn turn) {
  const Manifest& manifest = checkpoint.manifest();
  ResumePoint point{&checkpoint, checkpoint.HasStateFor(job)};
  if (point.has_state && turn.of == manifest.workers_size() &&
      manifest.job().batch_size() == job.batch_size())
    point.own = manifest.workers(turn.index);
  return point;
}

RoundClient::RoundClient(const Job& job, Plan plan, int rank, SendFrame send)
    : job_(job),
      plan_(std::move(plan)),
      rank_(rank),
      send_(std::move(send)),
      step_scheduler_(Policy::From(job), job.workers(), rank, plan_.steps()),
      pushed_at_(Fragments(plan_)) {
  step_scheduler_.Regroup(RanksTakingPart(plan_));
  SetPeriod(Policy::From(job).min_steps);
}

void RoundClient::Start() {
  has_model_ = true;
  progress_.set_evaluate(true);
}

void RoundClient::StartAt(const Progress& progress, bool skips_round) {
  progress_ = progress;
  has_model_ = true;
  step_scheduler_.StartAt(progress.rounds(), progress.examples() / job_.batch_size(), skips_round);
  if (evaluated() || !progress.evaluate()) step_scheduler_.OnEvalResult(done());
}

void RoundClient::Resume(const ResumePoint& point) {
  if (const std::optional<Manifest::Worker>& own = point.own) {
    step_scheduler_.SetSteps(own->steps(), own->steps_since_push());
    pushed_at_.assign(own->pushed_at().begin(), own->pushed_at().end());
    // The resumed job's plan may have more fragments.
    pushed_at_.resize(Fragments(plan_), own->steps() - own->steps_since_push());
  }
  const Manifest& manifest = point.checkpoint->manifest();
  Progress progress = manifest.progress();
  if (options_.counts_steps)
    progress.set_examples(progress.examples() / manifest.job().batch_size() * job_.batch_size());
  // Like any start, this one opens with an evaluation.
  progress.clear_eval_result();
  progress.set_evaluate(true);
  progress.set_last(plan_.steps() > 0 &&
                    progress.examples() >= plan_.steps() * ExamplesPerStep(job_));
  if (!job_.eval().keep_best()) progress.clear_best();
  StartAt(progress, /*skips_round=*/false);
}

// A joiner's first push is empty, since that round may have ended without it. A worker that applies
// gradients itself cannot do so before its first step, so its push has one, at the risk of losing
// that gradient.
void RoundClient::Join(const Progress& progress, std::optional<RoundDecision> decision) {
  known_decision_ = std::move(decision);
  StartAt(progress, /*skips_round=*/!options_.replicas_may_differ);
  Resend(ControllerOf(plan_));
}

void RoundClient::Regroup(const Plan& plan) {
  if (step_scheduler_.Next() == Action::kAwaitEvalResult &&
      TurnOf(plan, rank_) != TurnOf(plan_, rank_))
    step_scheduler_.Evaluate();
  plan_ = plan;
  step_scheduler_.Regroup(RanksTakingPart(plan_));
  saved_ = 0;
}

void RoundClient::Order(const CheckpointOrder& order) {
  closed_checkpoint_ = std::max(closed_checkpoint_, order.closed());
  if (!order.at_once() || std::exchange(ordered_save_, order.number()) == order.number()) return;
  save_due_ = order.number();
  if (order.halt()) halt_at_ = order.number();
}

void RoundClient::EndSteps(bool finished) {
  step_scheduler_.TakeNoMoreSteps();
  finished_ = finished;
}

void RoundClient::Leave() {
  if (rounds_to_leave_.has_value()) return;
  // Under BSP a worker holds nothing back that the others could use.
  rounds_to_leave_ = has_model_ && !done() && !job_.sync().has_bsp() ? Fragments(plan_) : 0;
  SetPeriod(1);
}

void RoundClient::SetPeriod(int steps) {
  step_scheduler_.SetMinSteps(
      rounds_to_leave_.has_value() ? 1 : ops::DivideUp(steps, Fragments(plan_)));
}

void RoundClient::SetClock(double train_seconds, double wait_seconds) {
  progress_.set_train_seconds(train_seconds);
  progress_.set_wait_seconds(wait_seconds);
}

Action RoundClient::Next() const {
  if (!has_model_) return Action::kAwaitModel;
  const Action next = step_scheduler_.Next();
  // Under BSP the weights are not a round's model until its gradient has been applied.
  if (next == Action::kApplyGradient) return next;
  if (wanted_version_.has_value() && *wanted_version_ <= version()) return Action::kDonate;
  if (next == Action::kEvaluate || next == Action::kAwaitEvalResult) return next;
  if (save_due_ != 0) return Action::kSave;
  return halts() && next != Action::kDone ? Action::kHalted : next;
}

int64_t RoundClient::UsualSamples() const {
  if (step_scheduler_.steps() == 0) return 0;
  if (job_.sync().has_bsp()) return options_.has_residuals ? job_.batch_size() : 0;
  return ops::DivideUp(step_scheduler_.steps() * job_.batch_size() * Fragments(plan_),
                       std::max<int64_t>(step_scheduler_.rounds(), 1));
}

void RoundClient::BeginPush(bool last, int kept) {
  const int64_t round = step_scheduler_.rounds();
  const int64_t steps = step_scheduler_.steps();
  const int64_t fragment_steps = steps - std::exchange(pushed_at_[round % Fragments(plan_)], steps);
  push_ = closing() ? RoundPush{round, UsualSamples(), Codec::kClosing, handing_in()}
                    : RoundPush{round, fragment_steps * job_.batch_size(), kept, handing_in()};
  // A step after this push would miss this round's fragment.
  if (last || closing() || push_.whole) step_scheduler_.TakeNoMoreSteps();
  const int64_t new_steps = step_scheduler_.OnPushed();

  RoundReport& report = report_.emplace();
  report.set_round(round);
  report.set_samples(closing() ? 0 : new_steps * job_.batch_size());
  report.set_examples(progress_.examples());
  report.set_last(last);
  report.set_finished(finished_);
  // Every other fragment gets one more round, so that the last steps reach all of the model. With
  // closing rounds, this round's fragment gets one too.
  report.set_final_rounds(Fragments(plan_) - (closes() ? 0 : 1));
  report.set_closing(closing());
  if (new_steps > 0 || closing()) report.set_memo(memo_);
  ExpectAnswer();
}

void RoundClient::EndPush() {
  if (report_.has_value()) SendControl(&RoundControl::mutable_report, *report_);
}

void RoundClient::OnAnswer() {
  if (--awaited_answers_ == 0) step_scheduler_.OnReplyComplete();
}

void RoundClient::Merge() {
  std::vector<int64_t> steps;
  for (const int64_t samples : decision_.samples()) steps.push_back(samples / job_.batch_size());
  step_scheduler_.OnMerged(steps, decision_.evaluate(),
                           decision_.closing() && options_.has_residuals);
  if (decision_.has_last_round()) step_scheduler_.TakeNoMoreSteps();
  progress_.set_rounds(step_scheduler_.rounds());
  progress_.set_examples(decision_.examples());
  progress_.set_evaluate(decision_.evaluate());
  progress_.set_last(decision_.evaluate() && decision_.has_last_round());
  save_due_ = decision_.checkpoint();
  if (decision_.halt()) halt_at_ = decision_.checkpoint();
  if (push_.whole && rounds_to_leave_.has_value()) --*rounds_to_leave_;
}

std::optional<RoundDecision> RoundClient::MergedDecision() const {
  return known_decision_.has_value() && known_decision_->round() < progress_.rounds()
             ? known_decision_
             : std::nullopt;
}

void RoundClient::OnEvaluated(EvalPartial eval_partial) {
  eval_partial_ = std::move(eval_partial);
  eval_partial_.set_rounds(step_scheduler_.rounds());
  eval_partial_.set_last(progress_.last());
  eval_partial_.set_may_differ(options_.replicas_may_differ);
  step_scheduler_.OnEvalPartialSent();
  SendControl(&RoundControl::mutable_eval_partial, eval_partial_);
}

CheckpointShare RoundClient::Save() {
  CheckpointShare share;
  share.number = saved_ = std::exchange(save_due_, 0);
  share.halt = share.number == halt_at_;
  for (int owner = 0; owner < OwnerCount(plan_); ++owner) SendSave(owner);

  if (TurnOf(plan_, rank_).index == 0) *share.manifest.mutable_progress() = progress_;
  Manifest::Worker& own = *share.manifest.add_workers();
  own.set_rank(rank_);
  own.set_steps(step_scheduler_.steps());
  own.set_steps_since_push(step_scheduler_.steps_since_push());
  own.mutable_pushed_at()->Assign(pushed_at_.begin(), pushed_at_.end());
  return share;
}

void RoundClient::SendSave(int owner) {
  WorkerFrame frame;
  frame.mutable_save()->set_checkpoint(saved_);
  frame.mutable_save()->set_halt(saved_ == halt_at_);
  send_({Channel::kChunks, owner}, std::move(frame));
}

void RoundClient::Resend(int owner) {
  if (saved_ != 0) SendSave(owner);
  if (!has_model_ || owner != ControllerOf(plan_)) return;
  if (progress_.has_eval_result())
    SendControl(&RoundControl::mutable_eval_result, progress_.eval_result());
  if (known_decision_.has_value()) SendControl(&RoundControl::mutable_decision, *known_decision_);
  EndPush();
  if (step_scheduler_.Next() == Action::kAwaitEvalResult)
    SendControl(&RoundControl::mutable_eval_partial, eval_partial_);
}

absl::Status RoundClient::Receive(int owner, const OwnerFrame& frame) {
  if (frame.has_opened()) {
    Resend(owner);
    return absl::OkStatus();
  }
  const RoundControl& message = frame.control();
  if (owner != ControllerOf(plan_) || !(message.has_decision() || message.has_eval_result()))
    return Invalid("it is not a control message that this owner may send");
  if (message.has_decision()) return TakeDecision(message.decision());
  TakeEvalResult(message.eval_result());
  return absl::OkStatus();
}

absl::Status RoundClient::TakeDecision(const RoundDecision& decision) {
  // A decision that comes before this worker's report comes again after it.
  if (!report_.has_value() || decision.round() != report_->round()) return absl::OkStatus();
  if (decision.samples().empty() ||
      std::ranges::any_of(decision.samples(), [](int64_t n) { return n < 0 || n > kMostSamples; }))
    return Invalid("it does not list each worker's samples");
  known_decision_ = decision_ = decision;
  report_.reset();
  OnAnswer();
  return absl::OkStatus();
}

void RoundClient::TakeEvalResult(const EvalResult& eval_result) {
  if (step_scheduler_.Next() != Action::kAwaitEvalResult ||
      eval_result.rounds() != progress_.rounds())
    return;
  *progress_.mutable_eval_result() = eval_result;
  step_scheduler_.OnEvalResult(eval_result.stop());
  if (job_.eval().keep_best() && eval_result.metrics().has_loss() &&
      (!progress_.has_best() ||
       Objective(plan_.schema()).Better(eval_result.metrics(), progress_.best().metrics()))) {
    *progress_.mutable_best() = eval_result;
    ++bests_found_;
  }
}

}  // namespace tandem
