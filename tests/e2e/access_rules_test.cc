// Who may call what: every RPC against every kind of caller, and the owners of jobs.

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/version.h"
#include "common/net/guard.h"
#include "common/net/rpc.h"
#include "google/protobuf/unknown_field_set.h"
#include "proto/control.grpc.pb.h"
#include "proto/data.pb.h"
#include "tests/support/secure_cluster.h"

namespace tandem {
namespace {

using google::protobuf::MethodDescriptor;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kReflection[] = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
constexpr char kGuestJob[] =
    "job { name: 'ours' model { guest {} } eval { every_steps: 0 } workers: 9 share_with: 'named' "
    "}";

// The values of a field that holds strings or messages, in a message of any type.
std::vector<std::string> ValuesOf(const std::string& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  EXPECT_TRUE(fields.ParseFromString(message));
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    if (fields.field(i).number() == number) values.emplace_back(fields.field(i).length_delimited());
  }
  return values;
}

// A column of the table: a caller, and what the rules must take them for.
struct Column {
  std::string title;
  std::string folder;
  std::string role;
  std::set<AccessRule::Right> rights;
  std::set<AccessRule::Relation> relations;
};

std::vector<Column> Columns() {
  using R = AccessRule;
  const std::set<R::Right> user = {R::READ, R::SUBMIT, R::MEMBER, R::RENEW};
  const std::set<R::Right> daemon = {R::MEMBER, R::RENEW};
  return {{"no certificate", "", "", {}, {}},
          {"viewer", "viewer", "viewer", {R::READ, R::RENEW}, {}},
          {"another user", "guest", "guest", user, {}},
          {"named user", "named", "user", user, {R::SHARES}},
          {"owner", "owner", "user", user, {R::SHARES, R::OWNS}},
          {"admin",
           "admin",
           "admin",
           {R::READ, R::SUBMIT, R::MEMBER, R::RENEW, R::ADMIN},
           {R::SHARES, R::OWNS}},
          {"idle worker", "worker", "worker", daemon, {}},
          {"job's worker", "serving", "worker", daemon, {R::SERVES}},
          {"idle server", "server", "server", daemon, {}},
          {"job's server", "cluster/hosts/127.0.0.1/server", "server", daemon, {R::SERVES}}};
}

class AccessRules : public SecureClusterTest {
 protected:
  void SetUp() override {
    SecureClusterTest::SetUp();
    for (const char* name : {"owner", "named"}) Issue("user", name);
    Issue("worker", "serving");
    server_ = &StartCoordinator(kIssuingServer);
  }

  std::shared_ptr<grpc::Channel> ChannelOf(const std::string& folder) const {
    if (!folder.empty()) return Dial(address_, As(folder));
    return DialAnonymously(address_, false, ReadFile(TestDir() / "admin/ca.pem").value());
  }

  // Of every service of Tandem's that the server says it has.
  std::vector<const MethodDescriptor*> ServedMethods() const {
    constexpr int kListServicesResponse = 6;
    const std::string list_services("\x3a\x00", 2);
    std::string reply;
    CallWithBytes(ChannelOf("viewer"), kReflection, list_services, &reply);
    std::set<std::string> names;
    for (const std::string& service : ValuesOf(ValuesOf(reply, kListServicesResponse).at(0), 1))
      names.insert(ValuesOf(service, 1).at(0));
    std::vector<const MethodDescriptor*> methods;
    for (const std::string& name : names) {
      if (name.starts_with("grpc.")) continue;
      const auto* service =
          google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(name);
      EXPECT_NE(service, nullptr) << name << " is not linked into this test";
      for (int i = 0; service != nullptr && i < service->method_count(); ++i)
        methods.push_back(service->method(i));
    }
    return methods;
  }

  absl::Status Heartbeat(const std::string& folder, const std::string& member,
                         uint64_t incarnation = 1) const {
    grpc::ClientContext context;
    Orders orders;
    return FromRpc(
        Membership::NewStub(ChannelOf(folder))
            ->Heartbeat(&context,
                        Parse<MemberReport>(absl::StrCat(
                            "incarnation: ", incarnation,
                            " member { name: 'ours/0' protocol: ", kProtocol, " ", member, " }")),
                        &orders));
  }

  absl::StatusOr<std::string> Join(const std::string& folder,
                                   const std::string& changes = "") const {
    grpc::ClientContext context;
    SubmitResponse response;
    RETURN_IF_ERROR(
        FromRpc(Coordinator::NewStub(ChannelOf(folder))
                    ->Join(&context, Parse<JoinRequest>(kGuestJob + changes), &response)));
    return response.job_id();
  }

  // The least that makes a handler look at the rule.
  static std::string RequestFor(const MethodDescriptor& method, const Column& caller,
                                const std::string& job_id) {
    if (method.name() == "Join") return Parse<JoinRequest>(kGuestJob).SerializeAsString();
    if (method.name() == "Heartbeat") {
      const char* member = caller.role == "server"   ? "role: SHARD"
                           : caller.role == "worker" ? ""
                                                     : "guest {}";
      return Parse<MemberReport>(
                 absl::StrCat("incarnation: ", std::hash<std::string>()(caller.title), " member { ",
                              member, " }"))
          .SerializeAsString();
    }
    const std::unique_ptr<google::protobuf::Message> request(
        google::protobuf::MessageFactory::generated_factory()
            ->GetPrototype(method.input_type())
            ->New());
    if (const auto* field = method.input_type()->FindFieldByName("job_id"))
      request->GetReflection()->SetString(request.get(), field, job_id);
    return request->SerializeAsString();
  }

  Program* server_ = nullptr;
};

TEST_F(AccessRules, EveryRpcHasARuleWhichItsHandlerKeepsAndTheManualShows) {
  StartSecureWorker("a", "credentials: 'serving'");
  const std::string running = SubmitAs("owner", "workers: 1 share_with: 'named'");
  AwaitProgress(running, 1);
  // Those who may will cancel and resume this one.
  const std::string queued = SubmitAs("owner", "workers: 9 share_with: 'named'");
  Issue("admin", "revoked");
  ASSERT_EQ(CtlAs("admin", {"revoke", "revoked", "--unseen"}).status, 0);

  std::string table = "| RPC |";
  for (const Column& column : Columns()) absl::StrAppend(&table, " ", column.title, " |");
  table += "\n|---|";
  for (size_t i = 0; i < Columns().size(); ++i) table += "---|";
  const std::vector<const MethodDescriptor*> methods = ServedMethods();
  ASSERT_GE(methods.size(), 21);
  for (const MethodDescriptor* method : methods) {
    const std::string path = absl::StrCat("/", method->service()->full_name(), "/", method->name());
    const std::optional<AccessRule> rule = RuleOf(path);
    ASSERT_TRUE(rule.has_value()) << path << " needs `option (allow).right`";
    if (method->name() == "Join") {
      ASSERT_OK(Join("owner"));
    }
    const std::string& job = rule->job() == AccessRule::SERVES ? running : queued;
    absl::StrAppend(&table, "\n| `", method->service()->name(), ".", method->name(), "` |");
    for (const Column& caller : Columns()) {
      const grpc::Status status =
          CallWithBytes(ChannelOf(caller.folder), path, RequestFor(*method, caller, job));
      const bool admitted = status.error_code() != grpc::PERMISSION_DENIED &&
                            status.error_code() != grpc::UNAUTHENTICATED;
      EXPECT_NE(status.error_code(), grpc::UNAVAILABLE) << path << status.error_message();
      EXPECT_EQ(
          admitted,
          (rule->right() == AccessRule::NO_CERTIFICATE || caller.rights.contains(rule->right())) &&
              (rule->job() == AccessRule::ANY || caller.relations.contains(rule->job())))
          << path << " for " << caller.title << ": " << status.error_message();
      table += admitted ? " yes |" : " |";
    }
    EXPECT_THAT(CallWithBytes(ChannelOf("revoked"), path).error_message(),
                HasSubstr("been revoked"));
    EXPECT_EQ(CallWithBytes(Dial(address_), path).error_code(), grpc::UNAVAILABLE) << path;
  }
  EXPECT_TRUE(absl::StrContains(ReadFile("docs/security.md").value(), table + "\n\n"))
      << "docs/security.md must have this table:\n\n"
      << table;
}

TEST_F(AccessRules, GrpcsOwnServicesAreForReadersAndAnUnknownCallForNobody) {
  for (const char* path :
       {"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch", kReflection,
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    EXPECT_EQ(CallWithBytes(ChannelOf(""), path).error_message(),
              "the caller has shown no certificate");
    EXPECT_THAT(CallWithBytes(ChannelOf("worker"), path).error_message(),
                HasSubstr("lacks the right `read`"));
    EXPECT_NE(CallWithBytes(ChannelOf("viewer"), path).error_code(), grpc::PERMISSION_DENIED);
  }
  EXPECT_EQ(CallWithBytes(ChannelOf("admin"), "/tandem.Coordinator/New").error_message(),
            "there is no such call");
}

TEST_F(AccessRules, AMemberCannotTakeAnotherRoleOrAnothersProcess) {
  const std::string shard = "role: SHARD addresses: '127.0.0.1:1'";
  EXPECT_ERROR(Heartbeat("worker", shard), "another role than `server`");
  const std::string guest = " guest { job_id: '" + Join("owner").value() + "' }";
  EXPECT_ERROR(Heartbeat("owner", shard + guest), "another role than `server`");
  EXPECT_ERROR(Heartbeat("owner", guest + " name: 'theirs/0'"), "under that job's name");
  EXPECT_ERROR(Heartbeat("owner", guest + " } tasks { job_id: '9-aaaa'"), "only on its own job");
  for (const char* open : {"open { from_relay: true }", "open { from_shard: true }"}) {
    EXPECT_THAT(CallWithBytes(ChannelOf("owner"), "/tandem.Shard/Exchange",
                              Parse<WorkerFrame>(open).SerializeAsString())
                    .error_message(),
                HasSubstr("only a server may be a relay or a shard"));
  }
  EXPECT_ERROR(Heartbeat("owner", ""), "another role than `worker`");
  EXPECT_ERROR(Heartbeat("worker", "guest {}"), "another role than `user`");
  EXPECT_OK(Heartbeat("worker", "holder: 'admin'"));
  EXPECT_ERROR(Heartbeat("serving", ""), "has reported with another key");
  EXPECT_THAT(CtlAs("viewer", {"status"}).out, HasSubstr("as worker"));
}

TEST_F(AccessRules, OnlyTheOwnerAndThoseNamedMayJoinAJobOfGuests) {
  const std::string id = Join("owner").value();
  const std::string guest = "guest { job_id: '" + id + "' }";
  EXPECT_EQ(Join("named").value(), id);
  EXPECT_OK(Heartbeat("named", guest));
  // Other settings would otherwise cancel a job that is waiting for its guests.
  EXPECT_ERROR(Join("guest", " job { seed: 2 }"), "job " + id + " belongs to owner");
  EXPECT_ERROR(Heartbeat("guest", guest, 2), "belongs to owner");
  EXPECT_EQ(client().Status(id).value().jobs(0).state(), JobStatus::QUEUED);
  ASSERT_EQ(CtlAs("owner", {"share", id, "named", "--remove"}).status, 0);
  EXPECT_ERROR(Heartbeat("named", guest), "belongs to owner");
  // A guest that names no job is answered, and is no member.
  EXPECT_OK(Heartbeat("named", "guest { job_id: '9-aaaa' }"));
  EXPECT_THAT(CtlAs("viewer", {"status"}).out, testing::Not(HasSubstr("ours/0")));
  // The name of a job that cannot go on is free.
  ASSERT_EQ(CtlAs("owner", {"cancel", id}).status, 0);
  EXPECT_NE(Join("guest").value(), id);
}

TEST_F(AccessRules, SharingIsTheOwnersToChangeAndOutlastsTheCoordinator) {
  const std::string id = SubmitAs("owner");
  const Finished refused = CtlAs("named", {"cancel", id});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("belongs to owner; its owner or an administrator can let you "
                                     "in with `tandem share " +
                                     id + " named`"));
  EXPECT_THAT(server_->err(), HasSubstr("security: refused named at 127.0.0.1: job " + id));
  EXPECT_THAT(CtlAs("owner", {"share", id, "named", "a\nb"}).err,
              HasSubstr(R"("a\nb" cannot be a name)"));
  EXPECT_THAT(client().Status(id).value().jobs(0).shared_with(), testing::IsEmpty());
  EXPECT_EQ(CtlAs("owner", {"share", id, "named"}).out,
            "Its owner is owner, and it is shared with named.\n");

  EXPECT_THAT(CtlAs("owner", {"share", id, "named"}).err, HasSubstr("nobody was invited as named"));

  server_->Signal(SIGKILL);
  server_->Wait();
  StartCoordinator(kIssuingServer);
  EXPECT_EQ(CtlAs("named", {"cancel", id}).status, 0);
  EXPECT_THAT(CtlAs("named", {"resume", id, "--set", "share_with=['guest']"}).err,
              HasSubstr("tandem share"));
  EXPECT_EQ(CtlAs("named", {"resume", id}).status, 0);
  const JobStatus job = client().Status(id).value().jobs(0);
  EXPECT_EQ(job.owner(), "owner");
  EXPECT_THAT(job.shared_with(), ElementsAre("named"));
}

}  // namespace
}  // namespace tandem
