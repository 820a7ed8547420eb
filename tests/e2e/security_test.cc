// Clusters with TLS: who may call what, what a bad certificate is told, and where jobs may reach.

#include <map>

#include "absl/strings/match.h"
#include "common/net/rpc.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/security/credentials.h"
#include "proto/control.pb.h"
#include "proto/data.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"
#include "tools/ctl/authority.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::Not;

// Calls any method, of any kind, with one empty message.
grpc::Status CallBlindly(const std::shared_ptr<grpc::Channel>& channel, const std::string& path) {
  grpc::ClientContext context;
  SetTimeout(context, 60);
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel).PrepareCall(&context, path, &queue);
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  call->StartCall(nullptr);
  await();
  const grpc::Slice empty;
  call->WriteLast(grpc::ByteBuffer(&empty, 1), {}, nullptr);
  await();
  grpc::ByteBuffer reply;
  call->Read(&reply, nullptr);
  if (await()) context.TryCancel();
  grpc::Status status;
  call->Finish(&status, nullptr);
  await();
  return status;
}

class SecurityTest : public ClusterTest {
 protected:
  void SetUp() override {
    ASSERT_EQ(Tandem({"init", "--hosts", "127.0.0.1"}).status, 0);
    for (const std::string& role : Authority::Roles()) Issue(role, role);
  }

  static void Issue(const std::string& role, const std::string& folder, double days = 1,
                    const std::string& cluster = "cluster") {
    ASSERT_OK(Authority::Open(TestDir() / cluster / "authority")
                  ->Issue(role, {}, days, TestDir() / folder));
  }

  static Access As(const std::string& folder) { return {false, TestDir() / folder}; }

  Finished CtlAs(const std::string& folder, Words words) const {
    words.insert(words.end(), {"--credentials", folder});
    return Ctl(words);
  }

  Program& StartSecureWorker(const std::string& name,
                             const std::string& config = "credentials: 'worker'") {
    return Start("tandem-worker",
                 absl::StrCat("name: '", name, "' coordinator: '", address_,
                              "' device: CPU threads: 1 data_root: 'data' ", config));
  }

  // Runs the toy job, with its data under the workers' root.
  Finished Train(const Words& settings = {}) const {
    EXPECT_OK(MakeDirectories(TestDir() / "data"));
    Words words = {"submit", WriteTestFile("job.txtpb", ToyJobText(TestDir() / "data")), "--wait",
                   "--set", "workers=2"};
    for (const std::string& setting : settings) words.insert(words.end(), {"--set", setting});
    return CtlAs("admin", words);
  }
};

TEST_F(SecurityTest, EveryRpcRefusesACallerWithNoCertificateOrTooFewRights) {
  StartCoordinator("credentials: 'server'");
  // A new RPC must be given its place here.
  const std::map<std::string, std::string> needs = {
      {"Status", "read"},   {"Logs", "read"},         {"Trace", "read"},    {"Export", "read"},
      {"Submit", "submit"}, {"Cancel", "submit"},     {"Resume", "submit"}, {"Join", "submit"},
      {"Probe", "submit"},  {"Membership", "member"}, {"Shard", "member"}};
  std::map<std::string, std::string> calls = {
      {"/grpc.health.v1.Health/Check", "read"},
      {"/grpc.health.v1.Health/Watch", "read"},
      {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "read"},
      {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "read"}};
  for (const auto* file : {Orders::descriptor()->file(), Push::descriptor()->file()}) {
    for (int i = 0; i < file->service_count(); ++i) {
      const auto& service = *file->service(i);
      for (int j = 0; j < service.method_count(); ++j) {
        const std::string method(service.method(j)->name());
        calls[absl::StrCat("/", service.full_name(), "/", method)] =
            needs.at(service.name() == "Coordinator" ? method : std::string(service.name()));
      }
    }
  }
  ASSERT_GE(calls.size(), 19);

  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(kServerName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto anonymous = grpc::CreateCustomChannel(
      address_, grpc::SslCredentials({ReadFile(TestDir() / "admin/ca.pem").value()}), arguments);
  const std::map<std::string, std::string> rights = {{"viewer", "read"},
                                                     {"admin", "read submit"},
                                                     {"worker", "member"},
                                                     {"server", "member"},
                                                     {"guest", "read submit member"}};
  for (const auto& [path, right] : calls) {
    EXPECT_EQ(CallBlindly(Dial(address_), path).error_code(), grpc::UNAVAILABLE) << path;
    EXPECT_EQ(CallBlindly(anonymous, path).error_message(), "the caller has shown no certificate")
        << path;
    for (const auto& [role, own] : rights) {
      const grpc::Status status = CallBlindly(Dial(address_, As(role)), path);
      EXPECT_NE(status.error_code(), grpc::UNAVAILABLE) << path << status.error_message();
      EXPECT_EQ(absl::StrContains(status.error_message(), "lacks the right `" + right + "`"),
                !absl::StrContains(own, right))
          << role << " " << path << ": " << status.error_message();
    }
  }
}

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
    EXPECT_EQ(CallBlindly(Dial(address_, As(folder)), "/tandem.Coordinator/Status").error_code(),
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
