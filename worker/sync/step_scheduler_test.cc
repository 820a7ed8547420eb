#include "worker/sync/step_scheduler.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

Policy PolicyOf(const std::string& sync, const std::string& rest = "") {
  return Policy::From(Parse<Job>("sync { " + sync + " } " + rest));
}

// A lone worker whose replies arrive `lag` steps after their push, or as soon as it waits.
// g: gradient, a: apply, P: push, M: merge, W: wait, E: evaluate.
std::string Transcript(const std::string& sync, int steps, int lag) {
  StepScheduler step_scheduler(PolicyOf(sync), 1, 0, steps);
  std::string log;
  int64_t pushed = 0;
  int64_t total = 0;
  while (step_scheduler.Next() != Action::kDone) {
    if (step_scheduler.awaits_reply() && step_scheduler.steps() >= total + lag)
      step_scheduler.OnReplyComplete();
    switch (step_scheduler.Next()) {
      case Action::kComputeGradient:
        log += 'g';
        step_scheduler.OnGradientComputed();
        break;
      case Action::kApplyGradient:
        log += 'a';
        step_scheduler.OnGradientApplied();
        break;
      case Action::kPush:
        log += 'P';
        total += pushed = step_scheduler.OnPushed();
        break;
      case Action::kMerge:
        log += 'M';
        step_scheduler.OnMerged({pushed}, total == steps);
        break;
      case Action::kAwaitReply:
        log += 'W';
        step_scheduler.OnReplyComplete();
        break;
      case Action::kEvaluate:
        log += 'E';
        step_scheduler.OnEvalPartialSent();
        break;
      default:
        step_scheduler.OnEvalResult(total == steps);
    }
  }
  return log;
}

TEST(StepScheduler, BspAppliesTheMeanGradient) {
  EXPECT_EQ(Transcript("bsp {}", 2, 9), "EgPWMagPWMaE");
}

TEST(StepScheduler, LocalSgdWaitsForEachRoundAndEndsOnAShortOne) {
  EXPECT_EQ(Transcript("local_sgd { period: 2 }", 3, 9), "EgagaPWMgaPWME");
}

TEST(StepScheduler, LospMergesAtOnceButPushesOnlyAtTheLowerBound) {
  EXPECT_EQ(Transcript("losp { min_steps: 3 }", 6, 1), "EgagagaPgaMgagaPWME");
}

TEST(StepScheduler, LospTakesAsManyStepsAsFitAndWaitsAtTheUpperBound) {
  EXPECT_EQ(Transcript("losp { min_steps: 1 max_steps: 3 }", 5, 2), "EgaPgagaMPgagaMPWME");
  EXPECT_EQ(Transcript("losp { min_steps: 1 max_steps: 2 }", 4, 9), "EgaPgagaWMPgaWMPWME");
}

TEST(StepScheduler, AFixedMergeDoesNotDependOnTheLink) {
  const std::string sync = "losp { min_steps: 3 merge_after: 2 }";
  EXPECT_EQ(Transcript(sync, 6, 0), "EgagagaPgagaMgaPME");
  EXPECT_EQ(Transcript(sync, 6, 9), "EgagagaPgagaWMgaPWME");
}

TEST(Policy, ABoundThatIsGivenOverridesTheOthersDefault) {
  EXPECT_EQ(PolicyOf("losp { max_steps: 4 }").min_steps, 4);
  EXPECT_EQ(PolicyOf("losp { min_steps: 100 }").max_steps, 100);
  EXPECT_EQ(PolicyOf("osp {}").compensation, 0);
  EXPECT_EQ(PolicyOf("").compensation, 0.5);
}

}  // namespace
}  // namespace tandem
