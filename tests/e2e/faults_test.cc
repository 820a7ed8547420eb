// Members that die, freeze or talk nonsense. The job fails and says why; the other daemons live on.

#include <csignal>

#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"
#include "proto/data.grpc.pb.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

class Faults : public ClusterTest {
 protected:
  void ExpectToTrainAgain() {
    EXPECT_EQ(AwaitEnd(Submit("workers: 1")).state(), JobStatus::SUCCEEDED);
  }

  // Sends each of `messages` as it is, on one call of `method`, and returns the first answer.
  absl::StatusOr<std::string> Call(const char* method, const std::vector<std::string>& messages) {
    grpc::ClientContext context;
    SetTimeout(context, 60);
    const auto channel = Dial(address_);
    using Factory = grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>;
    const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream(
        Factory::Create(channel.get(), {method, grpc::internal::RpcMethod::BIDI_STREAMING},
                        &context));
    for (const std::string& message : messages) {
      const grpc::Slice slice(message);
      stream->Write(grpc::ByteBuffer(&slice, 1));
    }
    stream->WritesDone();
    grpc::Slice first;
    for (grpc::ByteBuffer answer; stream->Read(&answer);) {
      if (first.size() == 0) (void)answer.DumpToSingleSlice(&first);
    }
    RETURN_IF_ERROR(FromRpc(stream->Finish()));
    return std::string(first.begin(), first.end());
  }

  absl::Status Exchange(const std::vector<std::string>& messages) {
    return Call("/tandem.Shard/Exchange", messages).status();
  }
};

std::string Frame(const std::string& text) { return Parse<WorkerFrame>(text).SerializeAsString(); }

TEST_F(Faults, AKilledOrStoppedWorkerFailsItsJobAndMayReturn) {
  StartCoordinator();
  StartWorker("a");
  for (const int signal : {SIGKILL, SIGTERM}) {
    Program& victim = StartWorker("b");
    ASSERT_TRUE(Eventually([&] { return victim.err().find("joined") != std::string::npos; }));
    const std::string id = SubmitEndless();
    victim.Signal(signal);
    const JobStatus job = AwaitEnd(id);
    EXPECT_EQ(job.state(), JobStatus::FAILED);
    EXPECT_THAT(job.error(), HasSubstr("worker b"));
  }
  ExpectToTrainAgain();
}

TEST_F(Faults, AFrozenWorkerIsAwaitedByNameAndThenGivenUp) {
  StartCoordinator("member_timeout_seconds: 5");
  StartWorker("a");
  Program& victim = StartWorker("b");
  const std::string id = SubmitEndless("eval { every_steps: 0 }");
  victim.Signal(SIGSTOP);
  Await(id, [](const JobStatus& job) {
    return job.shards(0).waiting_for() == "b" && job.workers(0).waiting_for().starts_with("round");
  });
  EXPECT_THAT(AwaitEnd(id).error(), HasSubstr("worker b has been silent"));
  victim.Signal(SIGCONT);
  EXPECT_EQ(AwaitEnd(Submit()).state(), JobStatus::SUCCEEDED);
}

TEST_F(Faults, AKilledOrFrozenShardFailsItsJob) {
  StartCoordinator("member_timeout_seconds: 4");
  StartWorker("a");
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Program& victim = StartShard();
    const std::string id = SubmitEndless("workers: 1 plan { servers { shards: 2 } }");
    victim.Signal(signal);
    EXPECT_THAT(AwaitEnd(id).error(), HasSubstr("shard second"));
    victim.Signal(SIGKILL);
    ASSERT_TRUE(AwaitMembers(2));
  }
  ExpectToTrainAgain();
}

TEST_F(Faults, ARestartedCoordinatorKeepsItsModelsAndItsQueue) {
  Program& coordinator = StartCoordinator();
  StartWorker("a");
  const std::string done = Submit("workers: 1");
  const std::string hash = AwaitEnd(done).model_hash();
  const std::string running = SubmitEndless("workers: 1");
  const std::string queued = Submit("workers: 1");
  coordinator.Signal(SIGKILL);
  coordinator.Wait();
  StartCoordinator();
  EXPECT_EQ(AwaitEnd(done).model_hash(), hash);
  EXPECT_EQ(Ctl({"export", done, "--out", "m"}).status, 0);
  EXPECT_THAT(AwaitEnd(running).error(), HasSubstr("the coordinator stopped"));
  EXPECT_EQ(AwaitEnd(queued).state(), JobStatus::SUCCEEDED);
}

TEST_F(Faults, AStrangersFramesAreRefusedAndTheJobGoesOn) {
  StartCoordinator();
  StartWorker("a");
  const std::string id = SubmitEndless("workers: 1");
  const std::string open = "open { owner: 'first' job_id: '" + id + "' ";
  for (const std::string& first :
       {std::string("\xff\xff\xff"), std::string(17 << 20, 'x'), Frame("push {}"), Frame("open {}"),
        Frame(open + "}"), Frame(open + "rank: -1 }"), Frame(open + "rank: 7 }")}) {
    EXPECT_FALSE(Exchange({first}).ok());
  }
  EXPECT_FALSE(Call("/tandem.Coordinator/Submit", {"\xff\xff"}).ok());
  EXPECT_ERROR(Call("/tandem.Coordinator/Submit", {""}), "model is required");
  EXPECT_FALSE(Call("/tandem.Membership/Heartbeat", {""}).ok());
  const int64_t rounds = client().Status(id).value().jobs(0).rounds();
  Await(id, [&](const JobStatus& job) { return job.rounds() > rounds; });
}

TEST_F(Faults, AMembersMalformedFrameFailsOnlyItsJob) {
  StartCoordinator();
  // This test plays the job's one worker.
  const std::string id = Submit("workers: 1");
  auto report = Parse<MemberReport>("member { name: 'fake' } incarnation: 5");
  const auto stub = Membership::NewStub(Dial(address_));
  const auto beat = [&] {
    grpc::ClientContext context;
    Orders orders;
    EXPECT_TRUE(stub->Heartbeat(&context, report, &orders).ok());
    return orders.assignments().empty() ? Assignment() : orders.assignments(0);
  };
  ASSERT_TRUE(Eventually([&] { return beat().job_id() == id; }));
  MergeText("tasks { job_id: '" + id +
                "' phase: READY findings { train_examples: 1 layout { tensors { shape: 9 } } } }",
            report);
  ASSERT_TRUE(Eventually([&] { return beat().has_plan(); }));

  EXPECT_ERROR(Exchange({Frame("open { owner: 'first' incarnation: 5 job_id: '" + id + "' }"),
                         Frame("push { samples: 1 payload: 'short' }")}),
               "the payload has 5 bytes");
  EXPECT_THAT(AwaitEnd(id).error(), HasSubstr("refused a frame from worker fake"));
  StartWorker("a");
  ExpectToTrainAgain();
}

TEST_F(Faults, AServerAnswersHealthChecksAndReflection) {
  StartCoordinator();
  // HealthCheckResponse { status: SERVING }, and ServerReflectionRequest { list_services: "" }.
  EXPECT_EQ(Call("/grpc.health.v1.Health/Check", {""}).value(), "\x08\x01");
  EXPECT_THAT(
      Call("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", {std::string("\x3a\0", 2)})
          .value(),
      testing::AllOf(HasSubstr("tandem.Coordinator"), HasSubstr("tandem.Shard")));
}

}  // namespace
}  // namespace tandem
