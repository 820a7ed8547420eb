// What a coordinator admits: members by their protocol, and jobs by their memory and number.

#include "common/base/version.h"
#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

TEST_F(ClusterTest, AMemberOfAnIncompatibleProtocolIsToldSo) {
  StartCoordinator();
  const auto beat = [&](const std::string& member) {
    grpc::ClientContext context;
    Orders orders;
    return FromRpc(Membership::NewStub(Dial(address_))
                       ->Heartbeat(&context,
                                   Parse<MemberReport>("member { name: 'w' " + member + " }"),
                                   &orders));
  };
  EXPECT_OK(beat(absl::StrCat("protocol: ", kProtocol)));
  EXPECT_ERROR(beat("version: '0.1' protocol: 2"), "its release, 0.1, speaks protocol 2");
  EXPECT_ERROR(beat(absl::StrCat("version: '7.0' protocol: ", kProtocol + 1)),
               "give all members the same release");
}

TEST_F(ClusterTest, JobsShareAShardWithinItsMemory) {
  StartCoordinator("memory_mb: 30 max_jobs: 3");
  for (const char* name : {"a", "b", "c"}) StartWorker(name);
  ASSERT_TRUE(AwaitMembers(4));
  const auto submit = [&](const std::string& changes) {
    return client().Submit(Parse<Job>(ToyJobText(TestDir()) + "workers: 1 " + changes));
  };
  EXPECT_ERROR(submit("model { mlp { hidden: [2000, 2000] } }"),
               "MiB on shard first, whose memory_mb is 30");
  EXPECT_ERROR(submit("model { sparse_linear {} }"), "must set table.memory_mb");
  // The first layer's size depends on the data, so these are known only once they are built.
  const auto of_width = [&](int width) {
    Job job =
        Parse<Job>(ToyJobText(TestDir()) + "workers: 1 batch_size: 1 stop { steps: 1000000000 }");
    job.mutable_model()->mutable_mlp()->clear_hidden();
    job.mutable_model()->mutable_mlp()->add_hidden(width);
    return client().Submit(job).value();
  };
  EXPECT_THAT(AwaitEnd(of_width(40000)).error(), HasSubstr("whose memory_mb is 30"));

  const auto trains = [](const JobStatus& job) { return job.rounds() > 0; };
  const std::string first = of_width(100);
  const std::string second = of_width(100);
  for (const std::string& id : {first, second}) Await(id, trains);
  const std::string third = of_width(20000);
  Await(third, [](const JobStatus& job) {
    return job.waiting_for().starts_with("memory: it needs 21 MiB");
  });
  EXPECT_ERROR(submit(""), "limit of 3 jobs");
  ASSERT_OK(client().CancelUnsaved(first));
  Await(third, trains);
}

}  // namespace
}  // namespace tandem
