#include "worker/sync/round_client.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "common/aggregate/reducer.h"
#include "common/aggregate/reply_log.h"
#include "common/aggregate/size_limit.h"
#include "common/base/status.h"
#include "common/schema/objective.h"
#include "kernels/ops/portable.h"

namespace tandem {
namespace {

constexpr int kFirstAutomaticPeriod = 2;

std::optional<Turn> ShareAmong(absl::Span<const int> ranks, int rank) {
  const auto found = std::ranges::find(ranks, rank);
  if (found == ranks.end()) return std::nullopt;
  return Turn{static_cast<int>(found - ranks.begin()), static_cast<int>(ranks.size())};
}

}  // namespace

ResumePoint ResumePoint::Of(const CheckpointReader& checkpoint, const Job& job, Turn turn) {
  const Manifest& manifest = checkpoint.manifest();
  ResumePoint point{&checkpoint, checkpoint.HasStateFor(job)};
  if (point.has_state && turn.of == manifest.workers_size() &&
      manifest.job().batch_size() == job.batch_size())
    point.own = manifest.workers(turn.index);
  return point;
}

// Under a quorum, leases take the place of the scheduler's split of the steps.
RoundClient::RoundClient(const Job& job, Plan plan, int rank, SendFrame send)
    : job_(job),
      plan_(std::move(plan)),
      rank_(rank),
      send_(std::move(send)),
      has_quorum_(Policy::From(job).has_quorum),
      step_scheduler_(Policy::From(job), job.workers(), rank, has_quorum_ ? 0 : plan_.steps()),
      leases_(Policy::From(job).max_steps,
              [this](const LeaseRequest& request) {
                SendControl(&RoundControl::mutable_lease_request, request);
              }),
      last_pushes_(Fragments(plan_)) {
  step_scheduler_.Regroup(RanksTakingPart(plan_));
  // Until their speeds are known, workers take equal steps, and all wait for the slowest.
  const Policy policy = Policy::From(job);
  SetPeriod(policy.automatic_period ? std::min(policy.min_steps, kFirstAutomaticPeriod)
                                    : policy.min_steps);
}

void RoundClient::Start() {
  has_model_ = true;
  progress_.set_evaluate(true);
  ChooseEvalShare();
  StartLeases();
}

void RoundClient::StartLeases() {
  if (!leases_steps()) return;
  const int64_t end = plan_.steps() > 0 ? plan_.steps() * job_.workers() : kMostCount;
  leases_.SetPass({0, end, end});
  step_scheduler_.SetHasBatch(leases_.HasBatch());
}

absl::Status RoundClient::StartAt(const Progress& progress, bool skips_round) {
  ASSIGN_OR_RETURN(BatchSet counted, BatchSet::Parse(progress.counted_batches()));
  leases_.SetCounted(std::move(counted));
  progress_ = progress;
  has_model_ = true;
  step_scheduler_.StartAt(progress.rounds(), progress.examples() / job_.batch_size(), skips_round);
  if (evaluated() || !progress.evaluate()) step_scheduler_.OnEvalResult(done());
  ChooseEvalShare();
  StartLeases();
  return absl::OkStatus();
}

absl::Status RoundClient::Resume(const ResumePoint& point) {
  const Manifest& manifest = point.checkpoint->manifest();
  Progress progress = manifest.progress();
  if (options_.counts_steps)
    progress.set_examples(progress.examples() / manifest.job().batch_size() * job_.batch_size());
  // Batches that were not leased, or were of another size, are taken to be the first ones.
  if (!has_quorum_) {
    progress.clear_counted_batches();
  } else if (leases_steps() && (progress.counted_batches().empty() ||
                                manifest.job().batch_size() != job_.batch_size())) {
    *progress.mutable_counted_batches() =
        BatchSet(0, progress.examples() / job_.batch_size()).ToField();
  }
  if (const std::optional<Manifest::Worker>& own = point.own) {
    step_scheduler_.SetSteps(own->steps(), own->steps_since_push());
    // The resumed job's plan may have more fragments.
    for (int fragment = 0; fragment < Fragments(plan_); ++fragment) {
      last_pushes_[fragment].steps = fragment < own->pushed_at_size()
                                         ? own->pushed_at(fragment)
                                         : own->steps() - own->steps_since_push();
    }
    ASSIGN_OR_RETURN(const BatchSet unreported, BatchSet::Parse(own->unreported_batches()));
    if (has_quorum_) leases_.Use(unreported);
  }
  // Like any start, this one opens with an evaluation.
  progress.clear_eval_result();
  progress.set_evaluate(true);
  progress.set_last(plan_.steps() > 0 &&
                    progress.examples() >= plan_.steps() * ExamplesPerStep(job_));
  if (!job_.eval().keep_best()) progress.clear_best();
  return StartAt(progress, /*skips_round=*/false);
}

// A joiner's first push is empty, since that round may have ended without it. A worker that applies
// gradients itself cannot do so before its first step, so its push has one, at the risk of losing
// that gradient.
absl::Status RoundClient::Join(const Progress& progress, std::optional<RoundDecision> decision) {
  if (decision.has_value()) {
    const int64_t round = decision->round();
    decisions_[round] = *std::move(decision);
  }
  if (has_quorum_) joined_in_ = plan_.generation();
  RETURN_IF_ERROR(StartAt(progress, !has_quorum_ && !options_.replicas_may_differ));
  Resend(ControllerOf(plan_));
  return absl::OkStatus();
}

void RoundClient::Regroup(const Plan& plan) {
  plan_ = plan;
  step_scheduler_.Regroup(RanksTakingPart(plan_));
  saved_ = 0;
  if (shares_by_plan_ && std::exchange(eval_share_, TurnOf(plan_, rank_)) != TurnOf(plan_, rank_) &&
      step_scheduler_.Next() == Action::kAwaitEvalResult)
    step_scheduler_.Evaluate();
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
  if (has_quorum_) leases_.Finish();
}

void RoundClient::Leave() {
  if (to_hand_in_.has_value()) return;
  std::set<int64_t>& fragments = to_hand_in_.emplace();
  // Under BSP a worker holds nothing back that the others could use.
  if (has_model_ && !done() && !job_.sync().has_bsp()) {
    for (int fragment = 0; fragment < Fragments(plan_); ++fragment) fragments.insert(fragment);
  }
  SetPeriod(1);
}

void RoundClient::SetPeriod(int steps) {
  step_scheduler_.SetMinSteps(to_hand_in_.has_value() ? 1 : ops::DivideUp(steps, Fragments(plan_)));
}

void RoundClient::SetClock(double train_seconds, double wait_seconds) {
  progress_.set_train_seconds(train_seconds);
  progress_.set_wait_seconds(wait_seconds);
}

bool RoundClient::MustPass() const {
  return has_quorum_ && step_scheduler_.between_rounds() &&
         (decisions_.contains(step_scheduler_.rounds()) || IsReportUncounted() ||
          pushes_uncounted_ || joined_in_.has_value());
}

Action RoundClient::Next() const {
  if (!has_model_) return Action::kAwaitModel;
  const Action next = step_scheduler_.Next();
  // Under BSP the weights are not a round's model until its gradient has been applied.
  if (next == Action::kApplyGradient) return next;
  if (donation_due_) return Action::kDonate;
  if (next == Action::kEvaluate || next == Action::kAwaitEvalResult) return next;
  if (save_due_ != 0) return Action::kSave;
  if (next == Action::kDone) return next;
  return halts() ? Action::kHalted : MustPass() ? Action::kPass : next;
}

void RoundClient::OnGradientComputed() {
  step_scheduler_.OnGradientComputed();
  weighted_ = {weighted_.steps + 1, weighted_.weight + step_weight_};
  if (!leases_steps()) return;
  batch_ = leases_.Take();
  if (batch_.has_value()) leases_.Use({*batch_, *batch_ + 1});
  step_scheduler_.SetHasBatch(leases_.HasBatch());
}

int64_t RoundClient::UsualSamples() const {
  if (step_scheduler_.steps() == 0) return 0;
  if (job_.sync().has_bsp()) return options_.has_residuals ? job_.batch_size() : 0;
  return ops::DivideUp(step_scheduler_.steps() * job_.batch_size() * Fragments(plan_),
                       std::max<int64_t>(step_scheduler_.rounds(), 1));
}

double RoundClient::MeanWeightSince(WeightedSteps then) const {
  const int64_t steps = weighted_.steps - then.steps;
  return steps == 0
             ? static_cast<double>(step_weight_)
             : static_cast<double>(weighted_.weight - then.weight) / static_cast<double>(steps);
}

void RoundClient::BeginPush(bool last, int kept, int annealed) {
  const int64_t round = step_scheduler_.rounds();
  const int64_t steps = step_scheduler_.steps();
  const LastPush before =
      std::exchange(last_pushes_[round % Fragments(plan_)], {steps, 0, weighted_});
  push_ = {.round = round,
           .steps = steps - before.steps,
           .kept = kept,
           .whole = handing_in(),
           .awaits_all = decision_.awaits_all(),
           .annealed = annealed};
  const int64_t examples = push_.steps * job_.batch_size();
  push_.samples = before.ages == 0
                      ? examples
                      : ops::DivideUp(examples * push_.steps, push_.steps + before.ages);
  if (examples > 0) push_.scale = static_cast<float>(push_.samples) / static_cast<float>(examples);
  if (closing()) {
    push_.samples = UsualSamples();
    push_.kept = Codec::kClosing;
  }
  const double weight = MeanWeightSince(closing() ? WeightedSteps() : before.weighted);
  push_.samples =
      std::llround(static_cast<double>(push_.samples) * weight * options_.example_weight);
  // A step after this push would miss this round's fragment.
  if (last || closing() || push_.whole) step_scheduler_.TakeNoMoreSteps();
  reported_steps_ = step_scheduler_.OnPushed();

  report_sent_ = false;
  RoundReport& report = report_.emplace();
  report.set_round(round);
  report.set_samples(closing() ? 0 : reported_steps_ * job_.batch_size());
  if (weight != 1)
    report.set_weighted_samples(std::llround(static_cast<double>(report.samples()) * weight));
  report.set_examples(progress_.examples());
  if (!closing()) *report.mutable_batches() = leases_.TakeUnreported().ToField();
  report.set_last(last);
  report.set_finished(finished_);
  // Every other fragment gets one more round, so that the last steps reach all of the model. With
  // closing rounds, this round's fragment gets one too.
  report.set_final_rounds(Fragments(plan_) - (closes() ? 0 : 1));
  report.set_closing(closing());
  if (reported_steps_ > 0 || closing()) report.set_memo(memo_);
  awaits_decision_ = true;
  ExpectAnswer();
}

void RoundClient::BeginPass() {
  LastPush& last = last_pushes_[step_scheduler_.rounds() % Fragments(plan_)];
  last.ages += step_scheduler_.steps() - last.steps;
  step_scheduler_.OnPassed();
  passing_ = awaits_decision_ = true;
  ExpectAnswer();
}

void RoundClient::EndPush() {
  if (!report_sent_) SendReport();
  UseDecision();
}

void RoundClient::SendReport() {
  report_sent_ = true;
  if (report_.has_value()) SendControl(&RoundControl::mutable_report, *report_);
}

// A shard stops reading from a worker whose pushes are far ahead of a held one's, so a report that
// came after them would never reach the controller.
bool RoundClient::ReportUpdate(double norm, std::string sketch) {
  // A closing round carries whatever a program has changed after its last step, such as a pruning.
  // Only a worker that has been clipped lately is held to the limit there.
  const bool measured = push_.samples > 0 && (!closing() || screen_.has_clipped_lately());
  const float size = measured ? UpdateSize(norm, std::max<int64_t>(push_.steps, 1)) : 0;
  if (report_.has_value()) {
    report_->set_update_size(size);
    if (measured && push_.scale == 1 && leases_.in_use()) report_->set_sketch(std::move(sketch));
  }
  SendReport();
  if (measured && std::ranges::count(decision_.opposing(), rank_) > 0) push_.scale = 0;
  const bool held = screen_.Holds(size, decision_);
  if (held) step_scheduler_.OnPushHeld();
  return held;
}

absl::Status RoundClient::ReleasePush() {
  step_scheduler_.OnPushReleased();
  ASSIGN_OR_RETURN(const float scale, screen_.Release(decision_));
  push_.scale *= scale;
  return absl::OkStatus();
}

void RoundClient::OnAnswer() {
  if (--awaited_answers_ == 0) step_scheduler_.OnReplyComplete();
}

absl::Status RoundClient::Merge() {
  const int64_t round = step_scheduler_.rounds();
  const bool report_uncounted = report_.has_value() || report_counted_in_ > round;
  std::vector<int64_t> steps;
  for (const int64_t samples : decision_.samples()) steps.push_back(samples / job_.batch_size());
  step_scheduler_.OnMerged(steps, decision_.evaluate(),
                           decision_.closing() && options_.has_residuals,
                           report_uncounted ? reported_steps_ : 0);
  if (decision_.has_last_round()) step_scheduler_.TakeNoMoreSteps();
  progress_.set_rounds(round + 1);
  progress_.set_examples(decision_.examples());
  progress_.set_evaluate(decision_.evaluate());
  progress_.set_last(decision_.evaluate() && decision_.has_last_round());
  *progress_.mutable_counted_batches() = decision_.counted_batches();
  ASSIGN_OR_RETURN(BatchSet counted, BatchSet::Parse(decision_.counted_batches()));
  leases_.SetCounted(std::move(counted));
  save_due_ = decision_.checkpoint();
  if (decision_.halt()) halt_at_ = decision_.checkpoint();

  const bool uncounted = report_uncounted || pushes_uncounted_;
  if (!std::exchange(passing_, false) && uncounted && push_.samples > 0) ++late_updates_;
  if (push_.whole && !uncounted && to_hand_in_.has_value())
    to_hand_in_->erase(push_.round % Fragments(plan_));
  if (decision_.generation() >= joined_in_.value_or(0)) joined_in_.reset();
  decisions_.erase(decisions_.begin(), decisions_.lower_bound(round));
  ChooseEvalShare();
  UseDecision();
  // A joiner may replay a round that names an earlier worker of its rank.
  return joined_in_.has_value() ? absl::OkStatus() : UpdateScreen::CheckDirection(decision_, rank_);
}

std::optional<RoundDecision> RoundClient::MergedDecision() const {
  const auto found = decisions_.find(progress_.rounds() - 1);
  return found == decisions_.end() ? std::nullopt : std::optional(found->second);
}

void RoundClient::ChooseEvalShare() {
  const auto last = decisions_.find(progress_.rounds() - 1);
  shares_by_plan_ = !has_quorum_ || last == decisions_.end();
  eval_share_ = shares_by_plan_ ? TurnOf(plan_, rank_) : ShareAmong(last->second.on_time(), rank_);
}

void RoundClient::OnEvaluated(EvalPartial eval_partial, double seconds) {
  eval_partial_ = std::move(eval_partial);
  eval_partial_.set_rounds(step_scheduler_.rounds());
  eval_partial_.set_last(progress_.last());
  eval_partial_.set_may_differ(options_.replicas_may_differ);
  if (eval_share_.has_value()) {
    eval_partial_.set_share(eval_share_->index);
    eval_partial_.set_shares(eval_share_->of);
  }
  if (!shares_by_plan_) eval_partial_.set_seconds(seconds);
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
  for (const LastPush& last : last_pushes_) own.add_pushed_at(last.steps);
  *own.mutable_unreported_batches() = leases_.unreported().ToField();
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
  if (owner != ControllerOf(plan_)) return;
  if (progress_.has_eval_result())
    SendControl(&RoundControl::mutable_eval_result, progress_.eval_result());
  for (const RoundDecision& decision : decisions_ | std::views::values)
    SendControl(&RoundControl::mutable_decision, decision);
  if (has_quorum_) leases_.Resend();
  SendReport();
  if (has_model_ && step_scheduler_.Next() == Action::kAwaitEvalResult)
    SendControl(&RoundControl::mutable_eval_partial, eval_partial_);
}

absl::Status RoundClient::Receive(int owner, const OwnerFrame& frame) {
  if (frame.has_opened() || frame.has_resend()) {
    Resend(owner);
    return absl::OkStatus();
  }
  const RoundControl& message = frame.control();
  switch (owner == ControllerOf(plan_) ? message.kind_case() : RoundControl::KIND_NOT_SET) {
    case RoundControl::kDecision:
      return TakeDecision(message.decision());
    case RoundControl::kEvalResult:
      // A worker that has been dealt a new share need not finish it.
      if (step_scheduler_.Next() == Action::kAwaitEvalResult ||
          (step_scheduler_.evaluating() && eval_partial_.has_seconds() &&
           eval_partial_.rounds() == progress_.rounds()))
        TakeEvalResult(message.eval_result());
      return absl::OkStatus();
    case RoundControl::kEvalOrder:
      TakeEvalOrder(message.eval_order());
      return absl::OkStatus();
    case RoundControl::kLeaseGrant:
      RETURN_IF_ERROR(leases_.Receive(message.lease_grant()));
      if (leases_steps()) step_scheduler_.SetHasBatch(leases_.HasBatch());
      return absl::OkStatus();
    default:
      return Invalid("it is not a control message that this owner may send");
  }
}

absl::Status RoundClient::TakeDecision(const RoundDecision& decision) {
  const int64_t round = decision.round();
  // With no quorum, a decision that comes before this worker's report comes again after it.
  if (has_quorum_ ? !has_model_ || round < progress_.rounds()
                  : !report_.has_value() || round != report_->round())
    return absl::OkStatus();
  if (decision.samples().empty() ||
      std::ranges::any_of(decision.samples(), [](int64_t n) { return n < 0 || n > kMostSamples; }))
    return Invalid("it does not list each worker's samples");
  if (!IsValidSize(decision.size_limit()) || !IsValidSize(decision.usual_size()))
    return Invalid("its sizes are impossible");
  if (report_.has_value() && (!has_quorum_ || Counts(decision, rank_, report_->round()))) {
    report_.reset();
    report_counted_in_ = round;
  }
  decisions_.try_emplace(round, decision);
  UseDecision();
  return absl::OkStatus();
}

void RoundClient::UseDecision() {
  const auto found = decisions_.find(progress_.rounds());
  if (found == decisions_.end()) return;
  // The others have gone past the evaluation in hand.
  if (step_scheduler_.evaluating() && found->second.has_eval_result())
    TakeEvalResult(found->second.eval_result());
  if (!std::exchange(awaits_decision_, false)) return;
  decision_ = found->second;
  step_scheduler_.OnDecision();
  OnAnswer();
}

void RoundClient::TakeEvalOrder(const EvalOrder& order) {
  if (!has_model_ || !step_scheduler_.evaluating() || order.rounds() != progress_.rounds()) return;
  const std::optional<Turn> share = ShareAmong(order.ranks(), rank_);
  if (share.has_value() && share != eval_share_) {
    eval_share_ = share;
    step_scheduler_.Evaluate();
  } else if (step_scheduler_.Next() == Action::kAwaitEvalResult) {
    SendControl(&RoundControl::mutable_eval_partial, eval_partial_);
  }
}

void RoundClient::TakeEvalResult(const EvalResult& eval_result) {
  if (!has_model_ || eval_result.rounds() != progress_.rounds()) return;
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
