#include "common/sync/pacer.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/numeric/int128.h"

namespace tandem {

Pacer::Pacer(const Policy& policy, int workers, int rank, int64_t planned_steps)
    : policy_(policy),
      rank_(rank),
      planned_steps_(planned_steps),
      merged_steps_(workers),
      quota_(planned_steps > 0 ? planned_steps : std::numeric_limits<int64_t>::max()),
      quota_final_(planned_steps == 0) {}

Action Pacer::Next() const {
  if (gradient_ready_) return Action::kApplyGradient;
  if (phase_ == Phase::kEvaluating) return Action::kEvaluate;
  if (phase_ == Phase::kAwaitingVerdict) return Action::kAwaitVerdict;
  if (phase_ == Phase::kDone) return Action::kDone;

  // A round waits for every worker, so one that is out of steps still pushes, if only nothing.
  if (round_ == Round::kNone) {
    return steps_ < quota_ && steps_since_push_ < policy_.min_steps ? Action::kComputeGradient
                                                                    : Action::kPush;
  }
  const bool may_step =
      steps_ < quota_ && steps_since_push_ < policy_.merge_after.value_or(policy_.max_steps);
  if (round_ == Round::kAnswered && !(policy_.merge_after.has_value() && may_step)) {
    return Action::kMerge;
  }
  return may_step ? Action::kComputeGradient : Action::kAwaitReply;
}

void Pacer::OnGradientComputed() {
  ++steps_;
  ++steps_since_push_;
  gradient_ready_ = !policy_.pushes_gradients;
}

int64_t Pacer::OnPushed() {
  round_ = Round::kInFlight;
  return std::exchange(steps_since_push_, 0);
}

void Pacer::OnMerged(absl::Span<const int64_t> steps, bool evaluate) {
  round_ = Round::kNone;
  ++rounds_;
  gradient_ready_ = policy_.pushes_gradients;
  if (evaluate) phase_ = Phase::kEvaluating;
  for (size_t rank = 0; rank < steps.size(); ++rank) merged_steps_[rank] += steps[rank];
  const int64_t round_steps = std::reduce(steps.begin(), steps.end());
  merged_total_ += round_steps;
  if (!quota_final_ && round_steps > 0) DealRemainingSteps(round_steps);
}

// Every worker sees the same replies, so each works out the same split of the steps that remain, in
// proportion to the steps taken so far. The split is fixed a few rounds before the end, when no
// worker is likely to be past its share yet: then the job ends on the planned count, and fast and
// slow workers end together.
void Pacer::DealRemainingSteps(int64_t last_round_steps) {
  const int64_t remaining =
      std::max<int64_t>(planned_steps_ * std::ssize(merged_steps_) - merged_total_, 0);
  const auto share_of_first = [&](int workers) {
    const int64_t taken = std::reduce(merged_steps_.begin(), merged_steps_.begin() + workers);
    return static_cast<int64_t>(absl::int128(remaining) * taken / merged_total_);
  };
  quota_ = merged_steps_[rank_] + share_of_first(rank_ + 1) - share_of_first(rank_);
  quota_final_ = remaining <= 4 * last_round_steps;
}

double Pacer::JobStep() const {
  return static_cast<double>(merged_total_) / static_cast<double>(merged_steps_.size()) +
         static_cast<double>(steps_ - merged_steps_[rank_] - 1);
}

}  // namespace tandem
