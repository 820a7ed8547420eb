// Decides what a worker does next. It only counts: it has no model, no frames and no clock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/sync/policy.h"

namespace tandem {

enum class Action : uint8_t {
  kComputeGradient,
  // Run the optimizer on the gradient buffer.
  kApplyGradient,
  kPush,
  kMerge,
  // Test the global model and send the tally.
  kEvaluate,
  // Nothing can be done until a frame arrives.
  kAwaitReply,
  kAwaitVerdict,
  kDone,
};

// The caller performs Next() and reports it with the matching On call. Replies and verdicts may be
// reported at any time.
class Pacer {
 public:
  // `planned_steps` is a mean over the workers, or 0 for no limit.
  Pacer(const Policy& policy, int workers, int rank, int64_t planned_steps);

  Action Next() const;

  void SetMinSteps(int steps) { policy_.min_steps = std::clamp(steps, 1, policy_.max_steps); }

  void TakeNoMoreSteps() {
    quota_ = steps_;
    quota_final_ = true;
  }

  void OnGradientComputed();
  void OnGradientApplied() { gradient_ready_ = false; }
  // Returns the steps that the push holds.
  int64_t OnPushed();
  void OnReplyComplete() { round_ = Round::kAnswered; }
  // `steps` is what each worker put into the round, by rank.
  void OnMerged(absl::Span<const int64_t> steps, bool evaluate);
  void OnTallySent() { phase_ = Phase::kAwaitingVerdict; }
  void OnVerdict(bool stop) { phase_ = stop ? Phase::kDone : Phase::kTraining; }

  // This worker's own steps, and the rounds that it has merged.
  int64_t steps() const { return steps_; }
  int64_t steps_since_push() const { return steps_since_push_; }
  int64_t rounds() const { return rounds_; }
  bool awaits_reply() const { return round_ == Round::kInFlight; }
  // Where the step being applied lies in the job, in mean steps a worker from 0. It supposes that
  // the others have kept pace with this worker since the last round.
  double JobStep() const;

 private:
  enum class Phase : uint8_t { kEvaluating, kAwaitingVerdict, kTraining, kDone };
  enum class Round : uint8_t { kNone, kInFlight, kAnswered };

  void DealRemainingSteps(int64_t last_round_steps);

  Policy policy_;
  int rank_;
  int64_t planned_steps_;
  // A job opens with a tally, which checks the replicas and starts the workers together.
  Phase phase_ = Phase::kEvaluating;
  Round round_ = Round::kNone;
  bool gradient_ready_ = false;
  int64_t steps_ = 0;
  int64_t steps_since_push_ = 0;
  int64_t rounds_ = 0;
  // Each worker's steps in the rounds merged so far, and their sum.
  std::vector<int64_t> merged_steps_;
  int64_t merged_total_ = 0;
  // The most steps that this worker may take in the job.
  int64_t quota_;
  bool quota_final_;
};

}  // namespace tandem
