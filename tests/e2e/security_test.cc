// Clusters with TLS: what a bad certificate is told, and where jobs may reach.

#include <map>

#include "absl/strings/match.h"
#include "common/net/rpc.h"
#include "tests/support/secure_cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::Not;

class SecurityTest : public SecureClusterTest {
 protected:
  // Runs the toy job, with its data under the workers' root.
  Finished Train(const Words& settings = {}) const {
    EXPECT_OK(MakeDirectories(TestDir() / "data"));
    Words words = {"submit", WriteTestFile("job.txtpb", ToyJobText(TestDir() / "data")), "--wait",
                   "--set", "workers=2"};
    for (const std::string& setting : settings) words.insert(words.end(), {"--set", setting});
    return CtlAs("admin", words);
  }
};

TEST_F(SecurityTest, ABadCertificateIsToldWhichItIs) {
  StartCoordinator("credentials: 'server'");
  ASSERT_EQ(Tandem({"init", "--hosts", "127.0.0.1", "--cluster", "other"}).status, 0);
  Issue("admin", "expired", -1);
  Issue("admin", "mixed", 1, "other");
  Issue("admin", "rekeyed");
  const auto copy = [](const char* from, const char* to) {
    WriteTestFile(to, ReadFile(TestDir() / from).value());
  };
  copy("admin/ca.pem", "mixed/ca.pem");
  copy("admin/key.pem", "rekeyed/key.pem");
  for (const auto& [folder, message] :
       std::map<std::string, std::string>{{"", "a caller with no certificate"},
                                          {"nowhere", "certificate.pem is missing"},
                                          {"expired", "expired on"},
                                          {"mixed", "is not from the authority"},
                                          {"rekeyed", "is not the key"},
                                          {"other/admin", "from another authority"},
                                          {"worker", "lacks the right `read`"}}) {
    const Finished status = CtlAs(folder, {"status"});
    EXPECT_EQ(status.status, 2) << folder;
    EXPECT_THAT(status.err, HasSubstr(message));
  }
  // The server does not rely on callers to check their own.
  for (const char* folder : {"expired", "mixed"})
    EXPECT_EQ(CallWithBytes(Dial(address_, As(folder)), "/tandem.Coordinator/Status").error_code(),
              grpc::UNAVAILABLE);
  Program& viewer = StartSecureWorker("viewer", "credentials: 'viewer'");
  EXPECT_EQ(viewer.Wait(), 2);
  EXPECT_THAT(viewer.err(), HasSubstr("lacks the right `member`"));

  const auto seen = [&](const char* text) {
    return Eventually([&] { return absl::StrContains(CtlAs("admin", {"status"}).err, text); });
  };
  Issue("server", "server", -1);
  EXPECT_TRUE(seen("its certificate has expired"));
  Issue("worker", "server");
  EXPECT_TRUE(seen("its certificate is for another role"));
}

TEST_F(SecurityTest, ACallerWithCredentialsIsToldOfAServerWithNone) {
  StartCoordinator();
  EXPECT_THAT(CtlAs("admin", {"status"}).err, HasSubstr("no TLS"));
}

TEST_F(SecurityTest, JobsTrainOnEveryKindOfStreamAndThroughARenewal) {
  Program& server =
      StartCoordinator("credentials: 'server' roles: [COORDINATOR, SHARD, RELAY] site: 'here'");
  const std::string listening = "credentials: 'worker' listen: '127.0.0.1:0' site: 'here'";
  Program& worker = StartSecureWorker("a", listening);
  Issue("worker", "spare");
  StartSecureWorker("b", "credentials: 'spare' listen: '127.0.0.1:0' site: 'here'");
  for (const char* plan : {"plan={servers{}}", "plan={libra{}}", "plan={ring{}}"}) {
    const Finished job = Train({plan});
    EXPECT_EQ(job.status, 0) << job.err;
    for (const char* folder : {"server", "worker"})
      EXPECT_EQ(Tandem({"issue", folder, "--days", "100"}).status, 0);
  }
  Finished doctor;
  EXPECT_TRUE(Eventually([&] {
    doctor = CtlAs("admin", {"doctor"});
    return testing::Value(doctor.out, testing::ContainsRegex("shard first +[0-9. ]+ 100 days"));
  }));
  EXPECT_EQ(doctor.status, 0) << doctor.out;
  EXPECT_THAT(doctor.out, testing::ContainsRegex(
                              "worker a +worker b +127.0.0.1:[0-9]+ +[0-9.]+ ms +[0-9]+ Mbit/s"));

  EXPECT_THAT(doctor.out, HasSubstr("worker b needs its certificate renewed"));
  const std::string key = ReadFile(TestDir() / "worker/key.pem").value().substr(70, 20);
  EXPECT_THAT(server.err() + worker.err() + CtlAs("admin", {"status", "--json"}).out,
              Not(HasSubstr(key)));
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(TestDir() / "worker/key.pem").permissions(),
            perms::owner_read | perms::owner_write);

  StartShard("credentials: 'server' advertise: '127.0.0.1:1'");
  EXPECT_TRUE(Eventually([&] {
    const Finished again = CtlAs("admin", {"doctor"});
    return again.status == 1 &&
           absl::StrContains(again.out, "worker a cannot reach shard second at 127.0.0.1:1");
  }));
}

TEST_F(SecurityTest, AJobStaysUnderTheRoots) {
  StartCoordinator("credentials: 'server' roots: 'kept'");
  StartSecureWorker("a");
  StartSecureWorker("b");
  const Path outside = WriteToyData(TestDir(), "secret", 100);
  ASSERT_OK(MakeDirectories(TestDir() / "kept"));
  ASSERT_OK(MakeDirectories(TestDir() / "data/pictures/cat"));
  WriteToyData(TestDir() / "data", "half", 100);
  std::filesystem::remove(TestDir() / "data/half-labels-idx1");
  for (const char* link : {"data/link", "data/half-labels-idx1", "data/pictures/cat/1.png"})
    std::filesystem::create_symlink(outside, TestDir() / link);
  std::filesystem::create_directory_symlink(TestDir(), TestDir() / "kept/out");
  const std::string store = "checkpoint.store=" + TestDir().string();
  for (const std::string& setting :
       Words{"data.train=" + outside.string(), "data.train=../worker/key.pem", "data.train=link",
             "data.train=lin?", "data.train=.?/secret-*", "data.train=../no-such-*",
             "data.train=half-images-idx3", "data.train=pictures", "data.test=link",
             "data.train_labels=link", "init=link", store, store + "/kept/out",
             store + "/kept/../x", "checkpoint.store=s3://bucket/x"}) {
    const Finished job = Train({setting});
    EXPECT_EQ(job.status, 2) << setting;
    EXPECT_THAT(job.err, HasSubstr("lies outside what this daemon allows")) << setting;
  }
  EXPECT_EQ(Train({store + "/kept/mine", "checkpoint.at_end=true"}).status, 0);
}

}  // namespace
}  // namespace tandem
