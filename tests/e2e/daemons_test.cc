// Daemons started from config files, and the commands that talk to them.

#include <sys/stat.h>

#include <csignal>
#include <fstream>

#include "absl/strings/ascii.h"
#include "common/layout/layout.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using Daemons = ClusterTest;

TEST_F(Daemons, StartInAnyOrderServeAQueueOfJobsAndStopOnSigterm) {
  // The first coordinator only finds a free port.
  Program& probe = StartCoordinator();
  probe.Signal(SIGTERM);
  ASSERT_EQ(probe.Wait(), 0);
  Program& shard = StartShard();
  Program& first = StartWorker("a");
  ASSERT_TRUE(Eventually([&] { return first.err().find("waiting for") != std::string::npos; }));
  Program& coordinator = StartCoordinator();

  const std::string ids[] = {Submit("plan { servers { shards: 2 } }"), Submit("sync { bsp {} }")};
  Await(ids[0],
        [](const JobStatus& job) { return job.waiting_for() == "workers: 1 of 2 are free"; });
  EXPECT_THAT(Ctl({"status"}).out, HasSubstr("QUEUED"));
  Program& second = StartWorker("b");
  const JobStatus job = AwaitEnd(ids[0]);
  ASSERT_EQ(job.state(), JobStatus::SUCCEEDED) << job.error();
  EXPECT_EQ(AwaitEnd(ids[1]).state(), JobStatus::SUCCEEDED);

  const auto json = nlohmann::json::parse(Ctl({"status", ids[0], "--json", "--watch"}).out);
  EXPECT_EQ(json["members"].size(), 4);
  for (const auto& worker : json["jobs"][0]["workers"]) {
    EXPECT_EQ(worker["replica_hash"], job.model_hash());
    EXPECT_GT(worker["examples_per_second"], 0);
    EXPECT_GT(worker["bytes_pulled"], 0);
  }

  SubmitEndless();
  for (Program* daemon : {&coordinator, &first, &shard, &second}) {
    daemon->Signal(SIGTERM);
    EXPECT_EQ(daemon->Wait(10), 0) << daemon->err();
  }
}

TEST_F(Daemons, ExportWorksInMidJobAndCancelFreesTheWorkers) {
  StartCoordinator();
  StartWorker("a");
  StartWorker("b");
  const std::string endless = SubmitEndless();
  const std::string queued = Submit();
  EXPECT_THAT(Ctl({"export", queued, "--out", "m"}).err, HasSubstr("QUEUED and has stored no"));

  std::vector<std::string> hashes;
  for (int i = 0; i < 2; ++i) {
    ASSERT_EQ(Ctl({"export", endless, "--out", "m"}).status, 0);
    hashes.push_back(
        HashText(HashParameters(0, ReadSafetensors(TestDir() / "m/model.safetensors").values)));
    const JobStatus now = client().Status(endless).value().jobs(0);
    EXPECT_EQ(now.model_hash(), hashes.back());
    Await(endless, [&](const JobStatus& job) { return job.rounds() > now.rounds(); });
  }
  EXPECT_NE(hashes[0], hashes[1]);

  EXPECT_THAT(Ctl({"cancel", endless}).out, HasSubstr("is CANCELLED"));
  EXPECT_EQ(AwaitEnd(queued).state(), JobStatus::SUCCEEDED);
  EXPECT_THAT(Ctl({"cancel", queued}).out, HasSubstr("already ended: SUCCEEDED"));
  EXPECT_EQ(Ctl({"cancel", "../../x"}).status, 2);
  EXPECT_EQ(Ctl({"status", endless, "--watch"}).status, 1);
  EXPECT_EQ(Ctl({"status", "", "--watch"}).status, 2);
  EXPECT_THAT(Ctl({"export", endless, "--out", "m"}).err, HasSubstr("did not finish"));
}

TEST_F(Daemons, AWorkerStuckOnACancelledJobsFileGetsNoOther) {
  StartCoordinator();
  Program& stuck = StartWorker("a");
  const Path pipe = TestDir() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const std::string id = Submit("workers: 1 data { train_labels: '" + pipe.string() + "' }");
  // This open returns once the worker has opened the other end.
  const std::ofstream silent(pipe);
  ASSERT_OK(client().CancelUnsaved(id));
  ASSERT_TRUE(Eventually([&] { return stuck.err().find("leaving") != std::string::npos; }));
  const std::string next = Submit("workers: 1");
  StartWorker("b");
  EXPECT_EQ(AwaitEnd(next).workers(0).name(), "b");
}

TEST_F(Daemons, DataIsLookedForAtEachWorkersRoot) {
  StartCoordinator();
  StartWorker("a");
  StartWorker("b");
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Words submit = {"submit", "job.txtpb", "--wait", "--set", "data={train:'x-images-idx3'}"};
  WriteToyData(TestDir() / "a", "x", 50, 1);
  const Finished missing = Ctl(submit);
  EXPECT_EQ(missing.status, 2);
  EXPECT_THAT(missing.err, testing::ContainsRegex("worker b: cannot read .*/b/x-images-idx3"));

  WriteToyData(TestDir() / "b", "x", 50, 2);
  EXPECT_THAT(Ctl(submit).err, HasSubstr("the data on worker b differs"));

  WriteToyData(TestDir() / "b", "x", 50, 1);
  const Finished good = Ctl(submit);
  EXPECT_EQ(good.status, 0) << good.err;
  EXPECT_THAT(good.out, testing::MatchesRegex("3-[0-9a-f]{4}\n"));
}

TEST_F(Daemons, AWorkerTriesEachAdvertisedAddressThenTheCoordinatorsAndSaysWhenNoneWorks) {
  // Nothing listens on this loopback address, at the port that the server itself holds elsewhere.
  Program& probe = StartCoordinator();
  const std::string port = address_.substr(address_.find(':'));
  probe.Signal(SIGTERM);
  ASSERT_EQ(probe.Wait(), 0);
  Program& own = StartCoordinator("advertise: '127.0.0.2" + port + "'");
  StartWorker("a");
  EXPECT_EQ(AwaitEnd(Submit("workers: 1")).state(), JobStatus::SUCCEEDED);
  own.Signal(SIGTERM);
  ASSERT_EQ(own.Wait(), 0);
  StartCoordinator("roles: COORDINATOR");
  // The second address leads back to the coordinator, which must not go round in a circle.
  StartShard("advertise: ['127.0.0.2" + port + "', 'localhost" + port + "']");
  const std::string error = AwaitEnd(Submit("workers: 1")).error();
  EXPECT_THAT(error, HasSubstr("cannot reach shard second at 127.0.0.2"));
  EXPECT_THAT(error, HasSubstr(" or localhost"));
}

TEST_F(Daemons, WorkOverIpv6AndIgnoreProxyVariables) {
  if (ReadFile("/proc/net/if_inet6").value_or("").find(" lo") == std::string::npos) {
    GTEST_SKIP() << "there is no IPv6 loopback";
  }
  address_ = "[::1]:0";
  StartCoordinator();
  // The "proxy" is the coordinator's own port, which does not speak CONNECT.
  const std::string proxy = "=http://" + address_;
  StartWorker("a", {"env", "grpc_proxy" + proxy, "https_proxy" + proxy, "http_proxy" + proxy});
  EXPECT_EQ(AwaitEnd(Submit("workers: 1")).state(), JobStatus::SUCCEEDED);
}

TEST_F(Daemons, ASecondUserOfAPortFolderOrNameExitsAndSaysSo) {
  StartCoordinator();
  Program& port = Start("tandem-server", "state_dir: 'other' listen: '" + address_ + "'");
  EXPECT_EQ(port.Wait(), 2);
  EXPECT_THAT(port.err(), HasSubstr("cannot listen on " + address_));
  Program& folder = Start("tandem-server", "listen: '127.0.0.1:0'");
  EXPECT_EQ(folder.Wait(), 2);
  EXPECT_THAT(folder.err(), HasSubstr("state is in use"));

  StartWorker("a");
  ASSERT_TRUE(AwaitMembers(2));
  Program& twin = StartWorker("a");
  EXPECT_EQ(twin.Wait(), 2);
  EXPECT_THAT(twin.err(), HasSubstr("there is already a worker a"));
}

TEST_F(Daemons, EachGpuGetsAWorkerAndWithNoneUsableAllEnds) {
  const Path file = WriteTestFile("gpus.txtpb", "name: 'box' gpus: 'all'");
  Program parent({"tandem-worker", "--config", file}, {"env", "CUDA_VISIBLE_DEVICES=98,99,-1,0"});
  EXPECT_EQ(parent.Wait(), 2);
  EXPECT_THAT(parent.err(), HasSubstr("no GPU can be used"));
  EXPECT_THAT(parent.err(), HasSubstr("box-gpu0 exited with status 2"));
  EXPECT_THAT(parent.err(), HasSubstr("box-gpu1 exited with status 2"));
  EXPECT_THAT(parent.err(), testing::Not(HasSubstr("box-gpu2")));
}

TEST_F(Daemons, AnUnreachableCoordinatorIsOneMessage) {
  Program& gone = StartCoordinator();
  gone.Signal(SIGKILL);
  gone.Wait();
  const Finished status = Ctl({"status"});
  EXPECT_EQ(status.status, 2);
  EXPECT_THAT(status.err, HasSubstr("cannot reach a coordinator at " + address_));
  EXPECT_EQ(std::ranges::count(status.err, '\n'), 1);
}

}  // namespace
}  // namespace tandem
