// The life of a certificate, through the commands: invite, join, renewal and revoke.

#include <deque>
#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/clock.h"
#include "common/net/caller.h"
#include "common/net/rpc.h"
#include "proto/data.grpc.pb.h"
#include "proto/record.pb.h"
#include "tests/support/secure_cluster.h"
#include "tools/ctl/token.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using testing::Not;

class Enrolments : public SecureClusterTest {
 protected:
  std::string Invite(Words flags = {}) const {
    flags.insert(flags.begin(), "invite");
    const Finished invite = CtlAs("admin", flags);
    EXPECT_EQ(invite.status, 0) << invite.err;
    return std::string(absl::StripAsciiWhitespace(invite.out));
  }

  static Finished JoinOnly(const std::string& token, const std::string& home) {
    return Tandem({"join", token, "--dir", home, "--no-start"});
  }

  Program& JoinAsWorker(const std::string& token, const std::string& home) {
    return started_.emplace_back(Words{"tandem", "join", token, "--dir", home, "--set",
                                       "device=CPU", "--set", "threads=1", "--set",
                                       "data_root=data"});
  }

  std::deque<Program> started_;
};

TEST_F(Enrolments, ABadTokenIsToldWhichItIsAndTooManyAreRefused) {
  Program& server = StartCoordinator(kIssuingServer);
  const std::string token = Invite({"--name", "box"});
  const std::string brief = Invite({"--minutes", "0.0001"});
  const double brief_until = UnixNow() + 0.01;
  const std::string withdrawn = Invite({"--name", "gone"});
  ASSERT_EQ(CtlAs("admin", {"revoke", "gone"}).status, 0);
  const auto altered = [&](const char* change) {
    Token changed = ParseToken(token).value();
    MergeText(change, changed);
    return TokenText(changed);
  };
  const auto expect_refused = [](const std::string& bad, const char* message) {
    const Finished join = JoinOnly(bad, "other");
    EXPECT_EQ(join.status, 2) << message;
    EXPECT_THAT(join.err, HasSubstr(message));
    EXPECT_FALSE(Exists(TestDir() / "other/worker/certificate.pem"));
  };
  expect_refused(token.substr(0, token.size() - 1), "altered or cut short");
  expect_refused(altered("authority_hash: 'of another cluster'"),
                 "is not of the cluster that made");
  expect_refused(altered("secret: 'a guess'"), "knows no such token");
  ASSERT_TRUE(Eventually([&] { return UnixNow() > brief_until; }));
  expect_refused(brief, "has expired");
  expect_refused(withdrawn, "withdrawn");

  // The role is the register's, whatever the token says.
  ASSERT_EQ(JoinOnly(altered("role: 'admin'"), "home").status, 0);
  EXPECT_EQ(HolderOf("home/user").name, "box");
  EXPECT_FALSE(HolderOf("home/user").Has(AccessRule::READ));
  expect_refused(token, "has been used already");
  EXPECT_THAT(server.err(), HasSubstr("security: box at 127.0.0.1 enrolled"));
  EXPECT_THAT(
      server.err(),
      HasSubstr(
          "security: refused a caller with no certificate at 127.0.0.1: the token has been used"));
  EXPECT_THAT(ReadFile(RegisterFile()).value() + server.err(),
              Not(HasSubstr(ParseToken(token).value().secret())));
  EXPECT_TRUE(Eventually(
      [&] { return absl::StrContains(JoinOnly(token, "other").err, "too many bad tokens"); }));
}

TEST_F(Enrolments, JoiningAgainKeepsWorkingCredentialsAndTheUsersSettings) {
  StartCoordinator(kIssuingServer);
  const std::string token = Invite({"--name", "box"});
  ASSERT_EQ(JoinOnly(token, "home").status, 0);
  const std::string key = HolderOf("home/worker").key;
  const Path config = TestDir() / "home/worker/worker.txtpb";
  WriteTestFile("home/worker/worker.txtpb", ReadFile(config).value() + "site: 'mine'\n");
  // A terminal has wrapped the token, and a port has turned out to be taken.
  for (const char* port : {"7001", "7002"}) {
    EXPECT_EQ(Tandem({"join", token.substr(0, 50), token.substr(50), "--dir", "home", "--no-start",
                      "--host", "127.0.0.1", "--port", port})
                  .status,
              0);
  }
  EXPECT_THAT(ReadFile(config).value(),
              testing::AllOf(HasSubstr(":7102"), Not(HasSubstr(":7101"))));
  EXPECT_THAT(CtlAs("admin", {"invite", "--name", "box"}).err,
              HasSubstr("already a worker named box"));
  const std::string second = Invite();
  EXPECT_THAT(JoinOnly(second, "home").err, HasSubstr("holds the working credentials of box"));
  EXPECT_EQ(HolderOf("home/worker").key, key);

  ASSERT_EQ(CtlAs("admin", {"revoke", "box"}).status, 0);
  ASSERT_EQ(JoinOnly(second, "home").status, 0);
  EXPECT_NE(HolderOf("home/worker").key, key);
  EXPECT_THAT(ReadFile(config).value(), HasSubstr("mine"));
  EXPECT_THAT(ReadFile(config).value(), HasSubstr(HolderOf("home/worker").name));
  // Two machines of one host name get two names.
  ASSERT_EQ(JoinOnly(Invite(), "twin").status, 0);
  EXPECT_EQ(HolderOf("twin/worker").name, HolderOf("home/worker").name + "-2");
}

TEST_F(Enrolments, NamesStayTextAndNobodyLocksThemselvesOut) {
  StartCoordinator(kIssuingServer);
  for (const char* name : {"a,URI:tandem://right/admin", "../x", "a b", "a\"\n", "é", "key-1"}) {
    EXPECT_EQ(CtlAs("admin", {"invite", "--name", name}).status, 2) << name;
    EXPECT_EQ(Tandem({"issue", "bad", "--role", "viewer", "--name", name}).status, 2) << name;
  }
  EXPECT_THAT(CtlAs("admin", {"invite", "--role", "user"}).err, HasSubstr("needs a name"));
  EXPECT_THAT(CtlAs("admin", {"revoke", "admin"}).err, HasSubstr("your own name"));
  EXPECT_THAT(CtlAs("admin", {"revoke", "127.0.0.1-server"}).err,
              HasSubstr("the coordinator's own"));
  EXPECT_THAT(CtlAs("admin", {"revoke", "typo"}).err, HasSubstr("no member is named typo"));
  EXPECT_THAT(CtlAs("user", {"invite"}).err, HasSubstr("lacks the right `admin`"));
}

TEST_F(Enrolments, ARevokedWorkerIsPutOutForGoodAndItsJobGoesOn) {
  Program& server = StartCoordinator(kIssuingServer);
  JoinAsWorker(Invite({"--name", "kept"}), "kept");
  Program& lost = JoinAsWorker(Invite({"--name", "lost"}), "lost");
  const std::string id = SubmitAs("user", "workers: 2 min_workers: 1");
  AwaitProgress(id, 2);
  std::filesystem::copy(TestDir() / "lost/worker", TestDir() / "stolen");

  EXPECT_EQ(CtlAs("admin", {"revoke", "lost"}).out, "lost is revoked.\nPut out: worker lost\n");
  EXPECT_EQ(lost.Wait(), 2);
  EXPECT_THAT(lost.err(), HasSubstr("the certificate of lost has been revoked"));
  EXPECT_FALSE(AwaitProgress(id, 1).has_resumed_from_round());
  EXPECT_THAT(CtlAs("user", {"logs", id}).out, HasSubstr("worker lost was revoked"));

  // The name comes back with a new key, and the old key does not, under any coordinator.
  JoinAsWorker(Invite({"--name", "lost"}), "lost");
  AwaitProgress(id, 2);
  server.Signal(SIGKILL);
  server.Wait();
  StartCoordinator(kIssuingServer);
  Program& thief = StartSecureWorker("thief", "credentials: 'stolen'");
  EXPECT_EQ(thief.Wait(), 2);
  EXPECT_THAT(thief.err(), HasSubstr("has been revoked"));
  AwaitProgress(id, 2);
}

TEST_F(Enrolments, ARevokedShardLeavesThePlanEvenIfItIsTheLastAndAnotherTakesOver) {
  StartCoordinator(absl::StrCat(kIssuingServer, "roles: COORDINATOR"));
  Program& shard = StartShard("credentials: 'server'");
  StartSecureWorker("a");
  const std::string id = SubmitAs("user", "workers: 1");
  AwaitProgress(id, 1);
  ASSERT_EQ(CtlAs("admin", {"revoke", "second"}).status, 0);
  JobRecord record;
  EXPECT_TRUE(Eventually([&] {
    return record.ParseFromString(ReadFile(TestDir() / "state/jobs" / id / "record.pb").value()) &&
           record.attempt().plan().owners(0).addresses().empty();
  }));
  EXPECT_EQ(shard.Wait(), 2);
  Issue("server", "spare");
  StartShard("credentials: 'spare'");
  EXPECT_FALSE(AwaitProgress(id, 1).has_resumed_from_round());
}

TEST_F(Enrolments, ARevocationEndsOpenStreamsAtEveryKindOfListener) {
  StartCoordinator(kIssuingServer);
  StartShard("credentials: 'server'");
  StartSecureWorker("peer", "credentials: 'worker' listen: '127.0.0.1:0'");
  ASSERT_TRUE(AwaitMembers(3));
  Issue("worker", "thief");
  const ClusterStatus cluster = client().Status().value();
  std::vector<std::future<grpc::StatusCode>> streams;
  std::vector<std::shared_ptr<grpc::Channel>> channels;
  for (const MemberStatus& member : cluster.members()) {
    channels.push_back(
        Dial(member.addresses(0), As("thief"), member.role() == MemberStatus::WORKER));
    auto context = std::make_shared<grpc::ClientContext>();
    SetTimeout(*context, 120);
    auto stream = Shard::NewStub(channels.back())->Exchange(context.get());
    // The echo follows the stream on its connection, so the stream has been let in by then.
    ASSERT_NE(CallWithBytes(channels.back(), "/tandem.Shard/Echo").error_code(),
              grpc::PERMISSION_DENIED);
    streams.push_back(
        std::async(std::launch::async, [context, stream = std::move(stream)]() mutable {
          const grpc::StatusCode code = stream->Finish().error_code();
          stream.reset();
          return code;
        }));
  }
  ASSERT_EQ(CtlAs("admin", {"revoke", "thief", "--unseen"}).status, 0);
  for (size_t i = 0; i < streams.size(); ++i) {
    EXPECT_EQ(streams[i].get(), grpc::CANCELLED);
    EXPECT_THAT(CallWithBytes(channels[i], "/tandem.Shard/Echo").error_message(),
                HasSubstr("has been revoked"));
  }
}

TEST_F(Enrolments, CertificatesRenewThemselvesAndAJobOutlivesTheFirstOnes) {
  // 0.0002 days are 17 s.
  const Path own = TestDir() / "cluster/hosts/127.0.0.1/server";
  ASSERT_EQ(Tandem({"issue", own, "--days", "0.0002"}).status, 0);
  const double servers_expiry = ExpiryOf(own);
  StartCoordinator(kIssuingServer);
  JoinAsWorker(Invite({"--days", "0.0002"}), "home");
  ASSERT_TRUE(AwaitMembers(2));
  const double first_expiry = std::max(servers_expiry, ExpiryOf(TestDir() / "home/worker"));
  const Caller before = HolderOf("home/worker");
  ASSERT_EQ(
      JoinOnly(Invite({"--role", "user", "--name", "ann", "--days", "0.0002"}), "home").status, 0);
  const double users_expiry = ExpiryOf(TestDir() / "home/user");
  const std::string id = SubmitAs("home/user", "workers: 1");
  ASSERT_TRUE(Eventually([&] {
    EXPECT_EQ(Tandem({"status"}, {"env", "TANDEM_HOME=home"}).status, 0);
    return UnixNow() > std::max(first_expiry, users_expiry);
  }));
  // The checkpoint needs new connections.
  EXPECT_TRUE(Cancel(id).has_checkpoint_round());
  EXPECT_EQ(HolderOf("home/worker").names, before.names);
  EXPECT_EQ(HolderOf("home/worker").key, before.key);

  ASSERT_EQ(Tandem({"issue", "fixed", "--role", "viewer"}).status, 0);
  EXPECT_THAT(CallWithBytes(Dial(address_, As("fixed")), "/tandem.Enrolment/Renew").error_message(),
              HasSubstr("lacks the right `renew`"));
}

}  // namespace
}  // namespace tandem
