// The coordinator's store in a real S3-compatible server, SeaweedFS, on loopback.

#include <netinet/in.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "common/base/random.h"
#include "common/store/s3_store.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

// Below the range that the system hands out, so that nothing takes it meanwhile.
std::string FreePort() {
  static uint16_t next = 10000 + RandomId() % 20000;
  while (true) {
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address{AF_INET, htons(++next), {htonl(INADDR_LOOPBACK)}};
    const bool free = bind(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
    close(probe);
    if (free) return absl::StrCat(next);
  }
}

class S3 : public ClusterTest {
 protected:
  void SetUp() override {
    const char* weed = std::getenv("TANDEM_WEED");
    if (weed == nullptr)
      GTEST_SKIP() << "tools/test installs SeaweedFS and names it in TANDEM_WEED";
    WriteTestFile("s3.json", R"({"identities": [{"name": "test", "actions": ["Admin"],
                                 "credentials": [{"accessKey": "key", "secretKey": "secret"}]}]})");
    Words command = {weed,
                     "server",
                     "-dir=.",
                     "-ip=127.0.0.1",
                     "-s3",
                     "-s3.config=s3.json",
                     "-s3.port.iceberg=0",
                     "-master.telemetry=false",
                     "-master.peers=none",
                     "-master.volumeSizeLimitMB=64",
                     "-volume.max=32",
                     "-volume.minFreeSpace=0.01",
                     "-filer.localSocket=filer.sock",
                     "-s3.localSocket=s3.sock"};
    std::string port;
    for (const char* part : {"master", "volume", "filer", "s3"}) {
      command.push_back(absl::StrCat("-", part, ".port.grpc=", FreePort()));
      command.push_back(absl::StrCat("-", part, ".port=", port = FreePort()));
    }
    setenv("AWS_ENDPOINT_URL", ("http://127.0.0.1:" + port).c_str(), 1);
    setenv("AWS_ACCESS_KEY_ID", "key", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    // The server takes an identity from these variables too, so it starts after they are set.
    server_ = Child::Start(command, TestDir() / "weed.log", TestDir()).value();
    // A PUT of the bucket itself makes it.
    const std::unique_ptr<Store> store = OpenS3Store("s3://bucket").value();
    ASSERT_TRUE(Eventually([&] {
      store->Put("", "").IgnoreError();
      return store->Put("ready", "yes").ok();
    })) << store->Put("ready", "yes")
        << LastLine(TestDir() / "weed.log");
  }
  void TearDown() override {
    if (server_ != nullptr) server_->Signal(SIGKILL);
  }

  std::unique_ptr<Child> server_;
};

TEST_F(S3, TheStoreKeepsListsAndRefusesAsAFolderWould) {
  const std::unique_ptr<Store> store = OpenS3Store("s3://bucket/a/b").value();
  ASSERT_OK(store->Create("x/1", std::string(3 << 20, 'x')));
  EXPECT_TRUE(absl::IsAlreadyExists(store->Create("x/1", "other")));
  EXPECT_EQ(store->Get("x/1").value().size(), 3 << 20);
  EXPECT_TRUE(absl::IsNotFound(store->Get("x/2").status()));
  ASSERT_OK(store->Remove("x/2"));
  // More than one page of a listing.
  for (int i = 0; i < 1005; ++i) ASSERT_OK(store->Put(absl::StrCat("x/many/", i), ""));
  EXPECT_THAT(store->List("x/").value(), testing::ElementsAre("1", "many"));
  EXPECT_EQ(store->List("x/many/").value().size(), 1005);
  EXPECT_ERROR(OpenS3Store("s3://bucket/a?b"), "is not s3://BUCKET/PREFIX");
  setenv("AWS_SECRET_ACCESS_KEY", "wrong", 1);
  EXPECT_ERROR(OpenS3Store("s3://bucket").value()->Put("k", "v"), "SignatureDoesNotMatch");
}

TEST_F(S3, AJobOutlivesItsCoordinatorsHostAndTwoCoordinatorsNeverBothLead) {
  const std::vector<std::string> addresses = {"127.0.0.1:" + FreePort(), "127.0.0.1:" + FreePort()};
  const auto start = [&](int host, const char* disk) -> Program& {
    return Start("tandem-server",
                 absl::StrCat("roles: COORDINATOR store: 's3://bucket/cluster' listen: '",
                              addresses[host], "' state_dir: '", disk, "'"));
  };
  Program& first = start(0, "disk1");
  address_ = addresses[0] + "," + addresses[1];
  StartShard();
  Program& worker = StartWorker("a");
  ASSERT_TRUE(AwaitMembers(2));
  const std::string id = SubmitEndless("workers: 1 checkpoint { every_seconds: 1 }");
  Program& second = start(1, "disk2");
  ASSERT_TRUE(Eventually([&] { return second.err().find("standing by") != std::string::npos; }));
  EXPECT_FALSE(Client::Connect(addresses[1])->Status().ok());

  first.Signal(SIGSTOP);
  ASSERT_TRUE(Eventually([&] { return Client::Connect(addresses[1])->Status().ok(); }));
  first.Signal(SIGCONT);
  EXPECT_FALSE(Client::Connect(addresses[0])->Status().ok());
  EXPECT_EQ(first.Wait(), 1);
  EXPECT_THAT(first.err(), HasSubstr("another coordinator has taken over"));
  EXPECT_FALSE(AwaitProgress(id, 1).has_resumed_from_round());
  Await(id, &JobStatus::has_checkpoint_round);

  // Now every copy of the model is lost too.
  for (Program* victim : {&second, &worker}) {
    victim->Signal(SIGKILL);
    victim->Wait();
  }
  for (const char* disk : {"disk1", "disk2"}) std::filesystem::remove_all(TestDir() / disk);
  start(0, "disk3");
  StartWorker("a");
  Await(id, [](const JobStatus& job) { return job.resumed_from_round() > 0; });
  EXPECT_EQ(client().Status().value().epoch(), 3);
  ASSERT_OK(client().CancelUnsaved(id));
  EXPECT_EQ(Ctl({"resume", id, "--wait", "--set", "stop.steps=1"}).status, 0);
  EXPECT_GT(AwaitEnd(id).metrics().accuracy(), 0.9);
  EXPECT_FALSE(ReadSafetensors(client().Export(id, TestDir()).value()).values.empty());
}

}  // namespace
}  // namespace tandem
