#include "worker/sync/round_client.h"

#include <vector>

#include "common/placement/plan.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

class RoundClientTest : public testing::Test {
 protected:
  static Job ThreeWorkers() {
    Job job;
    job.set_workers(3);
    job.set_batch_size(1);
    job.mutable_sync()->mutable_losp();
    return job;
  }

  static Plan OneShard() {
    Plan plan;
    plan.set_steps(1000);
    plan.mutable_layout()->add_tensors()->add_shape(8);
    plan.add_owners();
    for (int rank = 0; rank < 3; ++rank) plan.add_workers();
    DealChunks(plan);
    return plan;
  }

  std::vector<WorkerFrame> sent_;
  RoundClient client_{
      ThreeWorkers(), OneShard(), /*rank=*/2,
      [this](auto /*route*/, WorkerFrame frame) { sent_.push_back(std::move(frame)); }};
};

// The coordinator gives up the workers that lag while a job is ending, and a joiner lags.
TEST_F(RoundClientTest, AJobIsEndingOnlyOnceItsBatchesHaveRunOut) {
  EXPECT_FALSE(client_.ending()) << "it awaits the model";
  client_.Start();
  EXPECT_FALSE(client_.ending()) << "it awaits its first lease";
  OwnerFrame frame;
  LeaseGrant& grant = *frame.mutable_control()->mutable_lease_grant();
  grant.set_number(1);
  grant.set_exhausted(true);
  ASSERT_OK(client_.Receive(/*owner=*/0, frame));
  EXPECT_TRUE(client_.ending());
}

TEST_F(RoundClientTest, AWorkerOfUnknownSpeedAsksForFewBatches) {
  client_.Start();
  ASSERT_EQ(sent_.size(), 1);
  EXPECT_EQ(sent_[0].control().lease_request().most(), 2);
}

}  // namespace
}  // namespace tandem
