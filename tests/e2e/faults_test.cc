// Members that die, freeze or talk nonsense. The job goes on. Its evaluations compare the replicas.

#include <csignal>

#include "common/base/version.h"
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

TEST_F(Faults, AJobWaitsForAKilledWorkerAndGoesOnWithItsReplacement) {
  StartCoordinator();
  StartWorker("a");
  Program& victim = StartWorker("b");
  const std::string id = SubmitEndless();
  victim.Signal(SIGKILL);
  Await(id,
        [](const JobStatus& job) { return job.waiting_for() == "workers: it has 1 and needs 2"; });
  StartWorker("b");
  EXPECT_FALSE(AwaitProgress(id, 2).has_resumed_from_round());
  EXPECT_THAT(Logs(id),
              testing::AllOf(HasSubstr("worker b is silent"), HasSubstr("worker b has joined")));
}

TEST_F(Faults, AnElasticJobGrowsShrinksAndTakesAFrozenWorkerBack) {
  StartCoordinator();
  StartWorker("a");
  const std::string id =
      SubmitEndless("workers: 1 max_workers: 2 sync { bsp {} } eval { keep_best: true }");
  Program& victim = StartWorker("b");
  AwaitProgress(id, 2);
  victim.Signal(SIGSTOP);
  Await(id, [](const JobStatus& job) {
    return job.shards(0).waiting_for() == "b" ||
           job.workers(0).waiting_for().starts_with("the other");
  });
  AwaitProgress(id, 1);
  victim.Signal(SIGCONT);
  const int64_t rounds = AwaitProgress(id, 2).rounds();
  Await(id, [=](const JobStatus& job) { return job.workers(1).replica_round() > rounds; });
  EXPECT_THAT(Logs(id), HasSubstr("worker b has been silent for 5 s"));
}

// With a period this long, nothing that the worker has done is in the model until it leaves.
TEST_F(Faults, AStoppedWorkerHandsInItsSteps) {
  StartCoordinator();
  Program& worker = StartWorker("a");
  const std::string id =
      Submit("workers: 1 stop { steps: 1000000000 } sync { local_sgd { period: 1000000 } }");
  const int64_t steps = Await(id,
                              [](const JobStatus& job) {
                                return !job.workers().empty() && job.workers(0).steps() > 0;
                              })
                            .workers(0)
                            .steps();
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait(), 0);
  const JobStatus job =
      Await(id, [](const JobStatus& status) { return status.state() == JobStatus::QUEUED; });
  EXPECT_EQ(job.checkpoint_round(), job.rounds());
  EXPECT_GE(job.examples(), 16 * steps);
}

TEST_F(Faults, BspEndsWithTheSameModelWhateverHappensToShardsAndTheCoordinator) {
  Program& coordinator = StartCoordinator("member_timeout_seconds: 3");
  Program* shard = &StartShard();
  StartWorker("a");
  StartWorker("b");
  const std::string changes =
      "sync { bsp {} } stop { steps: 1000000000 } plan { servers { shards: 2 } }";
  const std::string id = SubmitEndless(changes);
  const auto await_shards = [&](int count) {
    Await(id, [=](const JobStatus& job) { return job.shards_size() == count; });
    AwaitProgress(id, 2);
  };
  for (const int signal : {SIGSTOP, SIGKILL}) {
    shard->Signal(signal);
    await_shards(1);
    if (signal == SIGKILL) shard = &StartShard();
    shard->Signal(SIGCONT);
    await_shards(2);
  }
  coordinator.Signal(SIGKILL);
  coordinator.Wait();
  StartCoordinator();
  EXPECT_FALSE(AwaitProgress(id, 2).has_resumed_from_round());

  const int64_t round = Cancel(id).checkpoint_round();
  const std::string steps = absl::StrCat("stop { steps: ", round + 10, " }");
  ASSERT_OK(client().Resume(id, Parse<Job>(ToyJobText(TestDir()) + changes + steps)));
  const JobStatus broken = AwaitEnd(id);
  EXPECT_EQ(broken.resumed_from_round(), round);
  EXPECT_EQ(broken.model_hash(), AwaitEnd(Submit(changes + steps)).model_hash());
  EXPECT_EQ(broken.state(), JobStatus::SUCCEEDED) << broken.error();
}

TEST_F(Faults, TrainingAndWatchersOutliveTheCoordinatorAndSoDoesItsQueue) {
  Program& coordinator = StartCoordinator("roles: COORDINATOR");
  StartShard();
  StartWorker("a");
  const std::string done = Submit("workers: 1");
  const std::string hash = AwaitEnd(done).model_hash();
  const std::string running = SubmitEndless("workers: 1");
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  Program waiter(
      {"tandem", "submit", "job.txtpb", "--set", "workers=1", "--wait", "--coordinator", address_});
  Program watcher({"tandem", "status", "--watch", "--coordinator", address_});
  ASSERT_TRUE(Eventually([&] { return !waiter.out().empty() && !watcher.out().empty(); }));
  coordinator.Signal(SIGKILL);
  coordinator.Wait();
  ASSERT_TRUE(Eventually(
      [&] { return watcher.err().find("waiting for the coordinator") != std::string::npos; }));
  const size_t shown = watcher.out().size();
  StartCoordinator("roles: COORDINATOR");
  EXPECT_EQ(AwaitEnd(done).model_hash(), hash);
  EXPECT_EQ(Ctl({"export", done, "--out", "m"}).status, 0);
  EXPECT_FALSE(AwaitProgress(running, 1).has_resumed_from_round());
  EXPECT_TRUE(Eventually([&] { return watcher.out().size() > shown; }));
  EXPECT_THAT(Ctl({"cancel", running}).err, HasSubstr("Its newest checkpoint is of round"));
  EXPECT_THAT(Ctl({"export", running, "--out", "early"}).err, HasSubstr("did not finish"));
  ASSERT_EQ(Ctl({"resume", running, "--set", "stop.steps=1", "--wait"}).status, 0);
  EXPECT_EQ(ReadSafetensors(TestDir() / "early/model.safetensors").values,
            ReadSafetensors(client().Export(running, TestDir()).value()).values);
  EXPECT_EQ(waiter.Wait(), 0) << waiter.err();
}

TEST_F(Faults, AJobDoesNotGoOnWithoutAPartOfItsDataThatGivesNan) {
  StartCoordinator();
  // The job's scales come from the first worker's part, and the second's values overflow them.
  for (const auto& [name, scale] : {std::pair{"a", "1"}, {"b", "1e30"}}) {
    ASSERT_OK(MakeDirectories(TestDir() / name));
    std::string rows;
    for (int i = 0; i < 200; ++i)
      absl::StrAppend(&rows, i % 7 / 2.0, " 1:", i % 5, " 2:", scale, "\n");
    WriteTestFile(absl::StrCat(name, "/rows.svm"), rows);
  }
  StartWorker("a");
  const std::string id =
      client()
          .Submit(Parse<Job>(R"(model { linear {} } max_workers: 2 stop { steps: 1000000000 }
      optimizer { sgd {} learning_rate: 0.01 } data { train: "rows.svm" partitioned: true })"))
          .value();
  AwaitProgress(id, 1);
  StartWorker("b");
  const JobStatus job = AwaitEnd(id);
  EXPECT_EQ(job.state(), JobStatus::FAILED);
  EXPECT_THAT(job.error(),
              testing::MatchesRegex("worker b: .*NaN.*no other worker has its part of the data"));
  EXPECT_TRUE(job.has_checkpoint_round());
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
  report.mutable_member()->set_protocol(kProtocol);
  const auto stub = Membership::NewStub(Dial(address_));
  const auto beat = [&] {
    grpc::ClientContext context;
    Orders orders;
    EXPECT_TRUE(stub->Heartbeat(&context, report, &orders).ok());
    return orders.assignments().empty() ? Assignment() : orders.assignments(0);
  };
  ASSERT_TRUE(Eventually([&] { return beat().job_id() == id; }));
  MergeText(absl::StrCat("tasks { ticket: ", beat().ticket(), " job_id: '", id) +
                "' phase: READY findings { train_examples: 1 layout { tensors { shape: 9 } } } }",
            report);
  ASSERT_TRUE(Eventually([&] { return beat().has_plan(); }));

  EXPECT_ERROR(Exchange({Frame(absl::StrCat("open { owner: 'first' incarnation: 5 job_id: '", id,
                                            "' generation: ", beat().plan().generation(), " }")),
                         Frame("position {}"), Frame("push { samples: 1 payload: 'short' }")}),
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
