// Planned stops, with real processes: each kind of job against each way of stopping it.

#include <csignal>
#include <map>

#include "common/checkpoint/checkpoint.h"
#include "common/layout/layout.h"
#include "google/protobuf/text_format.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

constexpr char kEndless[] = " stop { steps: 1000000000 } eval { every_steps: 50 } ";

struct Kind {
  std::string name;
  bool table;
  std::string settings;
  // Whether two runs of it end with the same hash.
  bool repeats;
};

std::vector<Kind> Kinds() {
  return {
      {"Dense", false, "sync { bsp {} }", true},
      {"Compressed", false, "sync { losp { min_steps: 3 merge_after: 1 fragments: 2 } }", true},
      {"Table", true, "sync { bsp {} }", true},
      {"StaleTable", true, "", false},
      {"Sharded", false, "sync { bsp {} } plan { ring {} sharded: true }", true},
  };
}

std::string JobText(const Kind& kind) {
  return (kind.table ? ToyTableJobText(TestDir()) : ToyJobText(TestDir())) + kind.settings;
}

Path NewestCheckpoint(const Path& state, const std::string& id) {
  Path newest;
  for (const Path& folder :
       std::filesystem::directory_iterator(state / "jobs" / id / "checkpoints")) {
    if (Exists(folder / kManifestFile)) newest = std::max(newest, folder);
  }
  return newest;
}

Manifest ManifestIn(const Path& checkpoint) {
  return CheckpointReader::Open(
             [&](const std::string& file) { return ReadFile(checkpoint / file); })
      ->manifest();
}

class Stops : public ClusterTest, public testing::WithParamInterface<Kind> {
 protected:
  void StartMember(const std::string& name) {
    members_[name] = name == "coordinator" ? &StartCoordinator("roles: COORDINATOR")
                     : name == "shard"
                         ? &StartShard()
                         : &Start("tandem-worker",
                                  absl::StrCat("name: '", name, "' coordinator: '", address_,
                                               "' device: CPU threads: 1 listen: '127.0.0.1:0'"));
  }
  void StartAll() {
    for (const char* name : {"coordinator", "shard", "a", "b"}) StartMember(name);
  }
  std::string SubmitKind(const std::string& changes) {
    return client().Submit(Parse<Job>(JobText(GetParam()) + changes)).value();
  }
  JobStatus AwaitSteps(const std::string& id, int64_t beyond_round) {
    return Await(id, [&](const JobStatus& job) {
      return job.state() == JobStatus::RUNNING && job.rounds() > beyond_round + 10;
    });
  }

  // Each worker has taken at least the steps in `seen` before the signal.
  static void ExpectSaved(const Manifest& saved, const JobStatus& seen) {
    EXPECT_FALSE(saved.model_only());
    EXPECT_GT(saved.progress().rounds(), seen.rounds());
    ASSERT_EQ(saved.workers_size(), 2);
    for (int rank = 0; rank < 2; ++rank)
      EXPECT_GE(saved.workers(rank).steps(), seen.workers(rank).steps());
  }

  std::map<std::string, Program*> members_;
};

TEST_P(Stops, NoStepIsMissingAndTheHashIsThatOfAnUnbrokenRun) {
  StartAll();
  const std::string id = SubmitKind(kEndless);
  int64_t round = 0;
  const auto stopped = [&](const JobStatus& seen) {
    const Manifest saved = ManifestIn(NewestCheckpoint(TestDir() / "state", id));
    ExpectSaved(saved, seen);
    round = saved.progress().rounds();
    return saved;
  };
  const std::vector<Words> orders = {
      {"a"}, {"shard"}, {"coordinator"}, {"a", "b"}, {"coordinator", "shard", "a", "b"}};
  for (const Words& names : orders) {
    SCOPED_TRACE(testing::PrintToString(names));
    // A sharded job has no use for a shard.
    if (names == Words{"shard"} && GetParam().name == "Sharded") continue;
    const JobStatus seen = AwaitSteps(id, round);
    for (const std::string& name : names) members_[name]->Signal(SIGTERM);
    for (const std::string& name : names) ASSERT_EQ(members_[name]->Wait(), 0);
    stopped(seen);
    for (const std::string& name : names) StartMember(name);
    EXPECT_EQ(AwaitSteps(id, round).resumed_from_round(), round);
  }
  // One after another, each once the one before has gone.
  const JobStatus running = AwaitSteps(id, round);
  for (const char* name : {"coordinator", "b", "shard", "a"}) {
    members_[name]->Signal(SIGINT);
    ASSERT_EQ(members_[name]->Wait(), 0);
  }
  stopped(running);
  StartAll();

  const JobStatus seen = AwaitSteps(id, round);
  ASSERT_EQ(Ctl({"cancel", id}).status, 0);
  const Manifest last = stopped(seen);
  const JobStatus cancelled = AwaitEnd(id);
  for (int rank = 0; rank < 2; ++rank)
    EXPECT_GE(last.workers(rank).steps(), cancelled.workers(rank).steps());

  const int64_t steps = std::max(last.workers(0).steps(), last.workers(1).steps()) + 40;
  ASSERT_EQ(Ctl({"resume", id, "--wait", "--set", absl::StrCat("stop.steps=", steps)}).status, 0);
  const JobStatus resumed = AwaitEnd(id);
  EXPECT_GE(resumed.examples(), resumed.total_examples());
  if (!GetParam().repeats) return;
  EXPECT_EQ(
      resumed.model_hash(),
      AwaitEnd(SubmitKind(absl::StrCat(kEndless, "stop { steps: ", steps, " }"))).model_hash());
}

TEST_P(Stops, RunResumesAfterCtrlCAndAfterSigtermToAllItsProcesses) {
  std::string text;
  google::protobuf::TextFormat::PrintToString(Parse<Job>(JobText(GetParam()) + kEndless), &text);
  WriteTestFile("job.txtpb", text);
  const auto command = [](const char* dir, const Words& more = {}) {
    Words words = {"tandem",      "run",      "job.txtpb", "--dir",     dir, "--report",
                   "report.json", "--device", "cpu",       "--threads", "1"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  };
  Manifest saved;
  for (const bool to_all : {false, true}) {
    std::filesystem::remove(TestDir() / "out/coordinator.address");
    Program run(command("out"));
    ASSERT_TRUE(Eventually([&] { return run.err().find("Job 1-") != std::string::npos; }));
    address_ = ReadFile(TestDir() / "out/coordinator.address").value();
    JobStatus seen;
    ASSERT_TRUE(Eventually([&] {
      const auto status =
          Client::Connect(address_, {.credentials = TestDir() / "out/state/credentials/guest"})
              ->Status();
      seen = status->jobs(0);
      return seen.state() == JobStatus::RUNNING && seen.rounds() > saved.progress().rounds() + 10;
    }));
    EXPECT_EQ(seen.resumed_from_round(), saved.progress().rounds());
    for (const int child : to_all ? run.children() : std::vector<int>()) kill(child, SIGTERM);
    run.Signal(to_all ? SIGTERM : SIGINT);
    EXPECT_EQ(run.Wait(), 1);
    saved = ManifestIn(NewestCheckpoint(TestDir() / "out/state", seen.id()));
    ExpectSaved(saved, seen);
  }
  const Words length = {
      "--set", absl::StrCat("stop.steps=",
                            std::max(saved.workers(0).steps(), saved.workers(1).steps()) + 40)};
  ASSERT_EQ(Program(command("out", length)).Wait(), 0);
  const nlohmann::json resumed = ReadJson(TestDir() / "report.json");
  EXPECT_EQ(resumed["resumed_from_round"], saved.progress().rounds());
  if (!GetParam().repeats) return;
  ASSERT_EQ(Program(command("unbroken", length)).Wait(), 0);
  EXPECT_EQ(resumed["model_hash"], ReadJson(TestDir() / "report.json")["model_hash"]);
}

// The checkpoint is left as a kill leaves it once the model is stored.
TEST_P(Stops, ACheckpointThatWasCutShortAfterTheModelKeepsTheWeights) {
  StartAll();
  const std::string id = SubmitKind(kEndless);
  AwaitSteps(id, 0);
  Cancel(id);
  const Path checkpoint = NewestCheckpoint(TestDir() / "state", id);
  const Manifest whole = ManifestIn(checkpoint);
  Manifest model = whole;
  model.set_model_only(true);
  model.clear_workers();
  model.clear_parts();
  for (const Manifest::Part& part : whole.parts()) {
    if (IsOfModel(part)) {
      *model.add_parts() = part;
    } else {
      std::filesystem::remove(checkpoint / FileOf(part));
    }
  }
  ASSERT_OK(WriteFile(checkpoint / kManifestFile, EncodeManifest(model)));
  const auto weights = [](const Path& folder) {
    const CheckpointReader reader = CheckpointReader::Open([&](const std::string& file) {
                                      return ReadFile(folder / file);
                                    }).value();
    std::vector<float> values(ValueCount(reader.manifest().layout()));
    EXPECT_OK(reader.Read("model", std::nullopt, 0, absl::MakeSpan(values)));
    return values;
  };
  const std::vector<float> saved = weights(checkpoint);

  // At this rate no step changes a weight by as much as the tolerance.
  const int64_t steps = std::max(whole.workers(0).steps(), whole.workers(1).steps()) + 40;
  ASSERT_EQ(Ctl({"resume", id, "--wait", "--set", absl::StrCat("stop.steps=", steps), "--set",
                 "optimizer.learning_rate=1e-12"})
                .status,
            0);
  const JobStatus resumed = AwaitEnd(id);
  EXPECT_EQ(resumed.resumed_from_round(), whole.progress().rounds());
  EXPECT_GE(resumed.examples(), resumed.total_examples());
  EXPECT_THAT(resumed.warning(), HasSubstr("the optimizers start afresh"));
  EXPECT_THAT(weights(NewestCheckpoint(TestDir() / "state", id)),
              testing::Pointwise(testing::FloatNear(1e-8f), saved));
}

INSTANTIATE_TEST_SUITE_P(, Stops, testing::ValuesIn(Kinds()),
                         [](const auto& test) { return test.param.name; });

using Stopping = ClusterTest;

// The frozen worker keeps the round from ending, so the other waits for as long as that lasts.
TEST_F(Stopping, ADaemonSaysWhatItWaitsForAndASecondSignalEndsItAtOnce) {
  StartCoordinator("member_timeout_seconds: 600");
  Program& worker = StartWorker("a");
  Program& frozen = StartWorker("b");
  const std::string id = SubmitEndless("sync { bsp {} }");
  frozen.Signal(SIGSTOP);
  worker.Signal(SIGTERM);
  ASSERT_TRUE(Eventually(
      [&] { return worker.err().find("its checkpoint before it stops") != std::string::npos; }));
  EXPECT_THAT(client().Status(id)->jobs(0).waiting_for(), HasSubstr("its checkpoint"));
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait(), 0);
  EXPECT_THAT(worker.err(), HasSubstr("stopping at once"));
  frozen.Signal(SIGKILL);
}

TEST_F(Stopping, AJobThatWaitsForALostWorkerIsSavedAllTheSame) {
  StartCoordinator();
  StartWorker("a");
  Program& victim = StartWorker("b");
  const std::string id = SubmitEndless();
  victim.Signal(SIGKILL);
  const JobStatus paused = Await(id, [](const JobStatus& job) { return job.workers_size() == 1; });
  EXPECT_GT(Cancel(id).checkpoint_round(), paused.rounds());
}

TEST_F(Stopping, AJobThatCanSpareAWorkerGoesOnAndTakesACheckpoint) {
  StartCoordinator();
  StartWorker("a");
  Program& leaver = StartWorker("b");
  const std::string id = SubmitEndless("min_workers: 1");
  leaver.Signal(SIGTERM);
  EXPECT_EQ(leaver.Wait(), 0);
  Await(id, &JobStatus::has_checkpoint_round);
  EXPECT_FALSE(AwaitProgress(id, 1).has_resumed_from_round());
}

TEST_F(Stopping, AFinishedJobHasACheckpointAndOneWithNoneIsNotTrainedAgain) {
  StartCoordinator();
  StartWorker("a");
  StartWorker("b");
  const JobStatus finished = AwaitEnd(Submit());
  EXPECT_EQ(finished.checkpoint_round(), finished.rounds());
  // The model, and for each worker its weights, its residual and AdamW's two moments.
  EXPECT_GE(finished.checkpoint_bytes(), 9 * 4 * finished.parameters());
  EXPECT_GT(finished.closing_bytes(), 4 * finished.parameters());
  EXPECT_LT(finished.closing_bytes(), 4 * 1.25 * finished.parameters());
  ASSERT_EQ(Ctl({"resume", finished.id(), "--wait", "--set", "stop.steps=110"}).status, 0);
  EXPECT_EQ(AwaitEnd(finished.id()).resumed_from_round(), finished.rounds());

  const std::string unsaved = AwaitEnd(Submit("checkpoint { at_end: false }")).id();
  EXPECT_THAT(Ctl({"resume", unsaved}).err, HasSubstr("finished with no checkpoint"));
}

}  // namespace
}  // namespace tandem
