// Jobs whose workers own the chunks, on daemons with no shard among them.

#include <csignal>

#include "common/placement/topology.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

constexpr char kSharded[] = "sync { bsp {} } plan { ring {} sharded: true } ";

class Plans : public ClusterTest {
 protected:
  void SetUp() override { coordinator_ = &StartCoordinator("roles: COORDINATOR"); }

  // It has that place in a BCube(2,2).
  Program& StartPeer(int rank, const std::string& second_switch = "") {
    return Start(
        "tandem-worker",
        absl::StrCat(
            "name: 'w", rank, "' coordinator: '", address_,
            "' device: CPU threads: 1 listen: '127.0.0.1:0' ",
            "links: ['127.0.0.1:0', '127.0.0.1:0'] switches: ['low", CubeSwitch(4, 2, 0, rank),
            "', '",
            second_switch.empty() ? absl::StrCat("high", CubeSwitch(4, 2, 1, rank)) : second_switch,
            "']"));
  }

  std::vector<Program*> StartPeers(int count) {
    std::vector<Program*> peers(count);
    for (int rank = 0; rank < count; ++rank) peers[rank] = &StartPeer(rank);
    EXPECT_TRUE(AwaitMembers(count));
    return peers;
  }

  absl::Status TryToSubmit(const std::string& changes) {
    return client().Submit(Parse<Job>(ToyJobText(TestDir()) + changes)).status();
  }

  std::vector<float> Export(const std::string& id) {
    return ReadSafetensors(client().Export(id, TestDir() / "out").value()).values;
  }

  Program* coordinator_ = nullptr;
};

TEST_F(Plans, ACubeThatLosesAMemberGoesOnWithTheDirectPlanAndTakesItBack) {
  const std::vector<Program*> peers = StartPeers(4);
  const std::string id = SubmitEndless("workers: 4 plan { bcube {} }");
  const JobStatus whole = AwaitProgress(id, 4);
  EXPECT_EQ(whole.plan(), "BCube(2,2)");
  EXPECT_THAT(whole.workers(0).link_bytes(), testing::ElementsAre(testing::Gt(0), testing::Gt(0)));

  peers[0]->Signal(SIGKILL);
  const JobStatus broken = AwaitProgress(id, 3);
  EXPECT_EQ(broken.plan(), "direct");
  EXPECT_FALSE(broken.has_resumed_from_round());
  EXPECT_THAT(Ctl({"status", id}).out,
              HasSubstr("it goes on with the direct plan, since worker w0"));

  StartPeer(0);
  const int64_t rounds = AwaitProgress(id, 4).rounds();
  Await(id, [=](const JobStatus& job) { return job.workers(3).replica_round() > rounds; });
}

TEST_F(Plans, AMissingAddressOrAStrayLinkIsRefusedAtSubmission) {
  StartPeers(3);
  Program& plain = StartWorker("plain");
  ASSERT_TRUE(AwaitMembers(4));
  EXPECT_ERROR(TryToSubmit("workers: 4 plan { ring {} }"), "worker plain has no `listen` address");
  plain.Signal(SIGTERM);
  ASSERT_TRUE(AwaitMembers(3));
  StartPeer(3, "high0");
  ASSERT_TRUE(AwaitMembers(4));
  EXPECT_ERROR(TryToSubmit("workers: 4 plan { bcube {} }"), "the level-1 link of worker w3");
  EXPECT_EQ(AwaitEnd(Submit("workers: 4 plan { ring {} }")).state(), JobStatus::SUCCEEDED);
}

TEST_F(Plans, ACheckpointMovesBetweenShardedAndWholeModels) {
  StartPeers(4);
  const std::string common = "optimizer { adamw { epsilon: 1e-3 } } checkpoint { at_end: true } ";
  const std::string unbroken =
      Submit(common + "sync { bsp {} } plan { direct {} } stop { steps: 30 }");
  ASSERT_EQ(AwaitEnd(unbroken).state(), JobStatus::SUCCEEDED);
  const std::string id = Submit(common + kSharded + "stop { steps: 10 }");
  ASSERT_EQ(AwaitEnd(id).state(), JobStatus::SUCCEEDED);
  StartShard();
  for (const Words& sets : {Words{"stop.steps=20", "plan={servers{}}"},
                            {"stop.steps=30", "plan={direct{} sharded:true}"}}) {
    const Finished resumed = Ctl({"resume", id, "--set", sets[0], "--set", sets[1], "--wait"});
    ASSERT_EQ(resumed.status, 0) << resumed.err;
  }
  EXPECT_EQ(AwaitEnd(id).resumed_from_round(), 20);
  EXPECT_THAT(Export(id), testing::Pointwise(testing::FloatNear(1e-5), Export(unbroken)));

  // Ten batches are then left to four workers, so two sit out the last step.
  for (const std::string& each : {id, unbroken}) {
    const Finished uneven = Ctl({"resume", each, "--set", "stop.steps=10", "--set", "workers=4",
                                 "--set", "batch_size=32", "--wait"});
    EXPECT_EQ(uneven.status, 0) << uneven.err;
  }
  EXPECT_EQ(AwaitEnd(id).rounds(), 33);
  EXPECT_THAT(Export(id), testing::Pointwise(testing::FloatNear(1e-5), Export(unbroken)));
}

// The chunks cut through the matrices, and in the last step one worker has no batch.
TEST_F(Plans, MuonGivesOneModelUnderEachPlanAndAcrossACheckpoint) {
  StartPeers(4);
  StartShard();
  const std::string common =
      "optimizer { muon { adamw { epsilon: 1e-3 } } "
      "clip_norm: 1 } checkpoint { at_end: true } sync { bsp {} } workers: 4 ";
  const auto train = [&](const std::string& plan, int steps) {
    const std::string id = Submit(absl::StrCat(common, plan, " stop { steps: ", steps, " }"));
    EXPECT_EQ(AwaitEnd(id).state(), JobStatus::SUCCEEDED) << plan;
    return id;
  };
  const std::vector<float> expected = Export(train("", 8));
  for (const char* plan : {"plan { ring {} }", "plan { bcube {} }", kSharded})
    EXPECT_THAT(Export(train(plan, 8)), testing::Pointwise(testing::FloatNear(1e-4), expected));

  const std::string id = train(kSharded, 4);
  const Finished resumed =
      Ctl({"resume", id, "--set", "stop.steps=8", "--set", "plan={servers{}}", "--wait"});
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_THAT(Export(id), testing::Pointwise(testing::FloatNear(1e-4), expected));
  const Finished uneven = Ctl({"resume", id, "--set", "stop.steps=13", "--set", "workers=3",
                               "--set", "plan={direct{} sharded:true}", "--wait"});
  EXPECT_EQ(uneven.status, 0) << uneven.err;
}

TEST_F(Plans, AShardedJobOutlivesItsCoordinatorAndReturnsToACheckpointWhenAWorkerDies) {
  const std::vector<Program*> peers = StartPeers(3);
  const std::string id = SubmitEndless(std::string(kSharded) +
                                       "workers: 3 min_workers: 2 checkpoint { every_rounds: 20 }");
  Await(id, [](const JobStatus& job) { return job.has_checkpoint_round(); });
  EXPECT_FALSE(Export(id).empty());

  coordinator_->Signal(SIGKILL);
  coordinator_->Wait();
  StartCoordinator("roles: COORDINATOR");
  EXPECT_FALSE(AwaitProgress(id, 3).has_resumed_from_round());

  peers[1]->Signal(SIGKILL);
  EXPECT_GT(AwaitProgress(id, 2).resumed_from_round(), 0);
  EXPECT_THAT(Logs(id), HasSubstr("had part of the model"));
}

TEST_F(Plans, AShardedJobThatDivergesSaysSoAndTheWorkersTrainAgain) {
  StartPeers(2);
  const JobStatus job =
      AwaitEnd(Submit(std::string(kSharded) + "optimizer { sgd {} learning_rate: 1e30 }"));
  EXPECT_THAT(job.error(), HasSubstr("try a lower learning rate"));
  EXPECT_EQ(AwaitEnd(Submit(kSharded)).state(), JobStatus::SUCCEEDED);
}

}  // namespace
}  // namespace tandem
