// Decides what a worker does next. It only counts: it has no model, no frames and no clock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/types/span.h"
#include "common/aggregate/policy.h"

namespace tandem {

enum class Action : uint8_t {
  kComputeGradient,
  // Run the optimizer on the gradient buffer.
  kApplyGradient,
  kPush,
  // Send the pushes that were held for the round's decision.
  kReleasePush,
  // Take part in a round with no push. Only a RoundClient asks for this.
  kPass,
  kMerge,
  // Test the global model and send the partial evaluation.
  kEvaluate,
  // Send the model to joiners, or copy the state for a checkpoint. Only a RoundClient asks for
  // these.
  kDonate,
  kSave,
  // Nothing can be done until a frame arrives.
  kAwaitModel,
  kAwaitReply,
  kAwaitEvalResult,
  // The job is stopping at the checkpoint that was just saved.
  kHalted,
  kDone,
};

// The caller performs Next() and reports it with the matching On call. Replies and evaluation
// results may be reported at any time.
class StepScheduler {
 public:
  // `planned_steps` is a mean over that many `workers`, or 0 for no limit.
  StepScheduler(const Policy& policy, int workers, int rank, int64_t planned_steps);

  Action Next() const;

  // `ranks` are those who take part from now on.
  void Regroup(const std::vector<int>& ranks);
  // Starts in the middle of a job. `job_steps` are all the workers' together. A joiner's first push
  // is empty, since that round may have ended without it.
  void StartAt(int64_t rounds, int64_t job_steps, bool joiner);
  // Comes before StartAt, for a worker that goes on from a checkpoint with its own state.
  void SetSteps(int64_t steps, int64_t since_push);
  // Asks for an evaluation, or for the last one again.
  void Evaluate() { phase_ = Phase::kEvaluating; }

  void SetMinSteps(int steps) { policy_.min_steps = std::clamp(steps, 1, policy_.max_steps); }

  // Where batches are leased: whether one is in hand. A worker with none pushes what it has.
  void SetHasBatch(bool has_batch) { has_batch_ = has_batch; }
  void TakeNoMoreSteps() {
    quota_ = steps_;
    stopped_ = true;
  }

  void OnGradientComputed();
  void OnGradientApplied() { gradient_ready_ = false; }
  // Returns the steps that the push holds.
  int64_t OnPushed();
  void OnPassed() {
    round_ = Round::kInFlight;
    passed_ = true;
  }
  // A push that is held waits for its round's decision, with no step meanwhile.
  void OnPushHeld() { round_ = Round::kHeld; }
  void OnDecision() {
    if (round_ == Round::kHeld) round_ = Round::kReleasing;
  }
  void OnPushReleased() { round_ = Round::kInFlight; }
  void OnReplyComplete() { round_ = Round::kAnswered; }
  // `steps` is what each worker put into the round, by rank. A `closing` round has none, but under
  // BSP it has a gradient all the same. `late_steps` have been pushed, and count in a later round.
  void OnMerged(absl::Span<const int64_t> steps, bool evaluate, bool closing = false,
                int64_t late_steps = 0);
  void OnEvalPartialSent() { phase_ = Phase::kAwaitingEvalResult; }
  void OnEvalResult(bool stop) { phase_ = stop ? Phase::kDone : Phase::kTraining; }

  // This worker's own steps, and the rounds that it has merged.
  int64_t steps() const { return steps_; }
  int64_t steps_since_push() const { return steps_since_push_; }
  int64_t rounds() const { return rounds_; }
  bool stopped() const { return stopped_; }
  bool evaluating() const {
    return phase_ == Phase::kEvaluating || phase_ == Phase::kAwaitingEvalResult;
  }
  bool between_rounds() const { return round_ == Round::kNone; }
  bool awaits_reply() const { return round_ != Round::kNone && round_ != Round::kAnswered; }
  // Where the step being applied lies in the job, in mean steps a worker from 0. It supposes that
  // the others have kept pace with this worker since the last round.
  double JobStep() const;
  // The steps of all workers that have been merged, and this worker's since.
  int64_t KnownSteps() const { return merged_total_ + steps_ - merged_own_; }

 private:
  enum class Phase : uint8_t { kEvaluating, kAwaitingEvalResult, kTraining, kDone };
  enum class Round : uint8_t { kNone, kHeld, kReleasing, kInFlight, kAnswered };

  void DealRemainingSteps(int64_t last_round_steps);

  Policy policy_;
  int workers_;
  int rank_;
  int64_t planned_steps_;
  // A job opens with a partial evaluation, which checks the replicas and starts the workers
  // together.
  Phase phase_ = Phase::kEvaluating;
  Round round_ = Round::kNone;
  bool gradient_ready_ = false;
  int64_t steps_ = 0;
  int64_t steps_since_push_ = 0;
  int64_t rounds_ = 0;
  bool joining_ = false;
  bool passed_ = false;
  bool has_batch_ = true;
  // Its own steps as of the point that the others are known to have reached.
  int64_t steps_at_last_round_ = 0;
  // In the rounds merged so far: this worker's steps, and all the workers'.
  int64_t merged_own_ = 0;
  int64_t merged_total_ = 0;
  // By rank, for those who take part: one more than their steps since that last changed.
  std::map<int, int64_t> paces_;
  // The most steps that this worker may take in the job.
  int64_t quota_;
  bool quota_final_ = false;
  bool stopped_ = false;
};

}  // namespace tandem
