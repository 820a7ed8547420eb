#include "worker/sync/step_scheduler.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>

#include "absl/numeric/int128.h"

namespace tandem {

StepScheduler::StepScheduler(const Policy& policy, int workers, int rank, int64_t planned_steps)
    : policy_(policy),
      workers_(workers),
      rank_(rank),
      planned_steps_(planned_steps),
      quota_(planned_steps > 0 ? planned_steps : std::numeric_limits<int64_t>::max()) {
  for (int other = 0; other < workers; ++other) paces_[other] = 1;
}

void StepScheduler::Regroup(const std::vector<int>& ranks) {
  if (std::ranges::equal(ranks, paces_ | std::views::keys)) return;
  paces_.clear();
  for (const int rank : ranks) paces_[rank] = 1;
  DealRemainingSteps(0);
}

void StepScheduler::SetSteps(int64_t steps, int64_t since_push) {
  steps_ = steps;
  steps_since_push_ = since_push;
  steps_at_last_round_ = merged_own_ = steps - since_push;
}

void StepScheduler::StartAt(int64_t rounds, int64_t job_steps, bool joiner) {
  rounds_ = rounds;
  merged_total_ = job_steps;
  joining_ = joiner;
  DealRemainingSteps(0);
}

Action StepScheduler::Next() const {
  if (gradient_ready_) return Action::kApplyGradient;
  if (phase_ == Phase::kEvaluating) return Action::kEvaluate;
  if (phase_ == Phase::kAwaitingEvalResult) return Action::kAwaitEvalResult;
  if (phase_ == Phase::kDone) return Action::kDone;

  // A round may wait for every worker, so one that is out of steps still pushes, if only nothing.
  const bool has_steps = has_batch_ && steps_ < quota_;
  if (round_ == Round::kNone) {
    return !joining_ && has_steps && steps_since_push_ < policy_.min_steps
               ? Action::kComputeGradient
               : Action::kPush;
  }
  if (round_ == Round::kHeld) return Action::kAwaitReply;
  if (round_ == Round::kReleasing) return Action::kReleasePush;
  // Steps beside a round that it has passed would be discounted, and so waste their batches.
  const bool may_step =
      has_steps && !passed_ && steps_since_push_ < policy_.merge_after.value_or(policy_.max_steps);
  if (round_ == Round::kAnswered && !(policy_.merge_after.has_value() && may_step)) {
    return Action::kMerge;
  }
  return may_step ? Action::kComputeGradient : Action::kAwaitReply;
}

void StepScheduler::OnGradientComputed() {
  ++steps_;
  ++steps_since_push_;
  gradient_ready_ = !policy_.pushes_gradients;
}

int64_t StepScheduler::OnPushed() {
  round_ = Round::kInFlight;
  joining_ = false;
  return std::exchange(steps_since_push_, 0);
}

void StepScheduler::OnMerged(absl::Span<const int64_t> steps, bool evaluate, bool closing,
                             int64_t late_steps) {
  round_ = Round::kNone;
  ++rounds_;
  if (evaluate) phase_ = Phase::kEvaluating;
  for (auto& [rank, pace] : paces_) pace += rank < std::ssize(steps) ? steps[rank] : 0;
  const int64_t round_steps = std::reduce(steps.begin(), steps.end());
  gradient_ready_ = policy_.pushes_gradients && (round_steps > 0 || closing);
  merged_own_ = steps_ - steps_since_push_ - late_steps;
  steps_at_last_round_ = std::exchange(passed_, false) ? steps_ : steps_ - steps_since_push_;
  merged_total_ += round_steps;
  if (!quota_final_ || round_steps == 0) DealRemainingSteps(round_steps);
}

// Every worker sees the same replies, so each works out the same split of the steps that remain, in
// proportion to the steps taken so far. The split is fixed a few rounds before the end, when no
// worker is likely to be past its share yet: then the job ends on the planned count, and fast and
// slow workers end together.
void StepScheduler::DealRemainingSteps(int64_t last_round_steps) {
  if (planned_steps_ == 0 || stopped_) return;
  const int64_t remaining = std::max<int64_t>(planned_steps_ * workers_ - merged_total_, 0);
  int64_t before = 0;
  int64_t all = 0;
  for (const auto& [rank, pace] : paces_) {
    if (rank < rank_) before += pace;
    all += pace;
  }
  const auto share = [&](int64_t pace) {
    return static_cast<int64_t>(absl::int128(remaining) * pace / all);
  };
  quota_ = merged_own_ + share(before + paces_.at(rank_)) - share(before);
  quota_final_ = remaining <= 4 * last_round_steps;
  // Workers hear of a new plan at different rounds, so their splits may leave a step to nobody.
  if (last_round_steps == 0 && remaining > 0) quota_ = std::max(quota_, merged_own_ + 1);
}

double StepScheduler::JobStep() const {
  return static_cast<double>(merged_total_) / workers_ +
         static_cast<double>((steps_ - steps_at_last_round_ - 1) * std::ssize(paces_)) / workers_;
}

}  // namespace tandem
