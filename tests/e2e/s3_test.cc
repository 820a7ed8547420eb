// The coordinator's store in a real S3-compatible server, SeaweedFS, on loopback.

#include <csignal>
#include <cstdlib>

#include "common/store/s3_store.h"
#include "tests/support/s3_cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

using S3 = S3ClusterTest;

TEST_F(S3, TheStoreKeepsListsAndRefusesAsAFolderWould) {
  const std::unique_ptr<Store> store = OpenS3Store("s3://bucket/a/b").value();
  ASSERT_OK(store->Create("x/1", std::string(3 << 20, 'x')));
  EXPECT_TRUE(absl::IsAlreadyExists(store->Create("x/1", "other")));
  EXPECT_EQ(store->Get("x/1").value().size(), 3 << 20);
  EXPECT_TRUE(absl::IsNotFound(store->Get("x/2").status()));
  ASSERT_OK(store->Remove("x/2"));
  const std::string odd = "y/a b+c&d=%41?\u00e9<.csv";
  ASSERT_OK(store->PutFile(odd, WriteTestFile("small", "one")));
  EXPECT_THAT(store->List("y/").value(), testing::ElementsAre(odd.substr(2)));
  const BlobInfo info = store->Stat(odd).value();
  EXPECT_EQ(info.size, 3);
  ASSERT_OK(store->Put(odd, "two"));
  EXPECT_NE(store->Stat(odd).value().version, info.version);
  EXPECT_TRUE(absl::IsNotFound(store->Stat("y/none").status()));
  ASSERT_OK(store->PutFile(odd, WriteTestFile("empty", "")));
  EXPECT_EQ(store->Get(odd).value(), "");
  EXPECT_EQ(store->Read("x/1", [](std::string_view) { return absl::UnavailableError("mine"); }),
            absl::UnavailableError("mine"));
  EXPECT_ERROR(store->Get("../../ready"), "has a part that is empty");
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
