// Workers that freeze for less than the coordinator's timeout. Rounds go on without them, and the
// jobs' evaluations compare the replicas.

#include <csignal>
#include <string>

#include "tests/support/cluster.h"

namespace tandem {
namespace {

class Stragglers : public ClusterTest, public testing::WithParamInterface<const char*> {
 protected:
  // Returns the third worker. It is never given up.
  Program& StartCluster() {
    StartCoordinator("member_timeout_seconds: 600");
    StartShard();
    StartRelay();
    StartWorker("a");
    StartWorker("b");
    Program& third = StartWorker("c");
    EXPECT_TRUE(AwaitMembers(6));
    return third;
  }
};

TEST_P(Stragglers, OthersTrainAndEvaluateBesideAFrozenWorkerWhichThenCatchesUp) {
  Program& frozen = StartCluster();
  // On a busy machine, any worker may happen to have over 40% of the recent examples.
  const std::string id = SubmitEndless(
      absl::StrCat("workers: 3 sync { losp { min_steps: 4 quorum: 0.1 } } ", GetParam()));
  const auto lags = [](const JobStatus& job) { return job.workers(2).lag_rounds() > 100; };
  const auto freeze = [&] {
    const int64_t rounds = AwaitProgress(id, 3).rounds();
    frozen.Signal(SIGSTOP);
    return Await(id, [&](const JobStatus& job) {
      return lags(job) && job.workers(0).replica_round() > rounds + 100;
    });
  };
  const JobStatus without = freeze();
  frozen.Signal(SIGCONT);
  Await(id, [&](const JobStatus& job) {
    return job.workers(2).replica_round() > without.rounds() &&
           job.workers(2).steps() > without.workers(2).steps();
  });

  // The stop waits for it, so every step that any worker has taken is counted or saved.
  freeze();
  frozen.Signal(SIGCONT);
  const JobStatus stopped = Cancel(id);
  EXPECT_EQ(stopped.checkpoint_round(), stopped.rounds());
  EXPECT_THAT(Logs(id), testing::Not(testing::HasSubstr("worker c")));
}

INSTANTIATE_TEST_SUITE_P(Plans, Stragglers, testing::Values("", "plan { libra {} }"));

}  // namespace
}  // namespace tandem
