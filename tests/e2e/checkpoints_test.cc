// Checkpoints and resumption, with real processes.

#include <csignal>
#include <fstream>

#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

Words RunWords(const std::string& dir, const Words& sets, const Words& more = {}) {
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  Words words = {"run",         "job.txtpb", "--dir", dir,         "--report",
                 "report.json", "--device",  "cpu",   "--threads", "1"};
  for (const std::string& set : sets) words.insert(words.end(), {"--set", set});
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

nlohmann::json Succeed(const std::string& dir, const Words& sets, const Words& more = {}) {
  const Finished run = Tandem(RunWords(dir, sets, more));
  EXPECT_EQ(run.status, 0) << run.err;
  return ReadJson(TestDir() / "report.json");
}

// Oldest first.
std::vector<Path> CheckpointsIn(const Path& store) {
  std::vector<Path> folders;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(store, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename() == "manifest.pb") folders.push_back(entry->path().parent_path());
  }
  std::ranges::sort(folders);
  return folders;
}

// The run is taken back to its first checkpoint by damaging those after it. Residuals, both
// optimizers' states, unpushed steps and data cursors must all be there for the hash to repeat.
TEST(Checkpoints, ARunResumedPastDamageEqualsAnUnbrokenOne) {
  int number = 0;
  for (const Words& method :
       {Words{"sync={bsp{}}", "push={top_k{density:0.2}}", "pull={qsgd{}}"},
        Words{"sync={losp{min_steps:3 merge_after:1 fragments:2} outer{rate:0.7 momentum:0.5}}",
              "eval.keep_best=true"},
        Words{"sync={losp{min_steps:3 merge_after:1}}", "optimizer.muon={}"}}) {
    Words sets = {"optimizer.cosine={}", "eval.every_steps=10",
                  "checkpoint={every_rounds:20 keep:100}"};
    sets.insert(sets.end(), method.begin(), method.end());
    // A job can end before its first checkpoint is stored, so it is made longer until one is.
    std::string dir;
    nlohmann::json unbroken;
    std::vector<Path> checkpoints;
    for (int steps = 200; checkpoints.size() < 2; steps *= 2) {
      ASSERT_LT(steps, 50000);
      sets.push_back(absl::StrCat("stop.steps=", steps));
      dir = absl::StrCat("out", ++number);
      unbroken = Succeed(dir, sets);
      checkpoints = CheckpointsIn(TestDir() / dir);
    }
    for (size_t i = 1; i < checkpoints.size(); ++i)
      std::filesystem::resize_file(checkpoints[i] / "model-at-0.f32", 100);
    const Finished again = Tandem(RunWords(dir, sets));
    EXPECT_THAT(again.err, HasSubstr("is damaged and was passed over: model-at-0.f32"));
    const nlohmann::json resumed = ReadJson(TestDir() / "report.json");
    EXPECT_EQ(resumed["resumed_from_round"], 20);
    EXPECT_EQ(resumed["model_hash"], unbroken["model_hash"]) << method[0];
  }
}

TEST(Checkpoints, AFinishedRunGoesFurtherOnOtherNumbersOfShardsAndWorkers) {
  const nlohmann::json first = Succeed("out", {});
  EXPECT_EQ(Succeed("out", {})["model_hash"], first["model_hash"]);
  // So few more steps that only the checkpoint can account for a low loss.
  const std::string steps = absl::StrCat("stop.steps=", first["examples"].get<int>() / 16 + 4);
  const nlohmann::json second =
      Succeed("out", {"workers=1", "precision=FP32", steps}, {"--servers", "3"});
  EXPECT_EQ(second["resumed_from_round"], first["rounds"]);
  EXPECT_EQ(second["shards"].size(), 3);
  EXPECT_EQ(second["workers"][0]["steps"], 4);
  EXPECT_LT(second["metrics"]["loss"].get<double>(), 2 * first["metrics"]["loss"].get<double>());
  EXPECT_EQ(CheckpointsIn(TestDir() / "out").size(), 2);
}

TEST(Checkpoints, RunRestartsItsDaemonsSavesAtCtrlCAndRefusesAnotherModel) {
  Words words = RunWords("out", {"stop.steps=1000000000"});
  words.insert(words.begin(), "tandem");
  Program run(words);
  ASSERT_TRUE(Eventually([&] { return run.err().find("step ") != std::string::npos; }));
  for (const char* name : {"server-1", "worker-2"}) {
    for (const int child : run.children()) {
      if (ReadFile(absl::StrCat("/proc/", child, "/cmdline")).value_or("").find(name) !=
          std::string::npos)
        kill(child, SIGKILL);
    }
    const std::string joined = absl::StrCat(name, " has joined");
    ASSERT_TRUE(Eventually([&] {
      return ReadFile(TestDir() / "out/logs/server-1.log").value().find(joined) !=
             std::string::npos;
    }));
  }
  run.Signal(SIGINT);
  EXPECT_EQ(run.Wait(), 1);
  const nlohmann::json stopped = ReadJson(TestDir() / "report.json");
  EXPECT_FALSE(stopped.contains("resumed_from_round"));

  const Finished other = Tandem(RunWords("out", {"model={linear{}}"}));
  EXPECT_EQ(other.status, 2);
  EXPECT_THAT(other.err, HasSubstr("is of another model: mlp { hidden: [96, 40] }"));
  for (const auto& [set, change] : {std::pair{"batch_size=8", "batch_size: 16 -> 8"},
                                    {"optimizer.learning_rate=0.5", "learning_rate: 0.003 -> 0.5"},
                                    {"optimizer.cosine={}", "optimizer.cosine"},
                                    {"seed=5", "seed: 5"}}) {
    const Finished changed = Tandem(RunWords("out", {set}));
    EXPECT_EQ(changed.status, 2);
    EXPECT_THAT(changed.err, testing::AllOf(HasSubstr(change), HasSubstr("--accept-changes")));
  }
  EXPECT_EQ(Succeed("out", {"seed=5"}, {"--accept-changes"})["resumed_from_round"],
            stopped["checkpoint_round"]);
}

using Inputs = ClusterTest;

TEST_F(Inputs, AJobResumesOnlyWithTheFirstWeightsAndThePartsThatItHad) {
  StartCoordinator();
  for (const char* name : {"a", "b"}) {
    StartWorker(name);
    WriteToyData(TestDir() / name, "part", 100, name[0]);
  }
  const auto export_to_init = [&](const std::string& changes) {
    ASSERT_OK(client().Export(AwaitEnd(Submit(changes)).id(), TestDir() / "init"));
  };
  export_to_init("seed: 1");
  const std::string id = SubmitEndless(absl::StrCat(
      "init: '", TestDir().string(),
      "/init/model.safetensors' data { train: 'part-images-idx3' partitioned: true }"));
  Cancel(id);
  const Words resume = {"resume", id, "--wait", "--set", "stop.steps=1"};
  export_to_init("seed: 2");
  EXPECT_THAT(Ctl(resume).err, HasSubstr("started from other weights"));
  ASSERT_EQ(Ctl({"resume", id, "--wait", "--set", "init=\"\""}).status, 0);
  WriteToyData(TestDir() / "b", "part", 100, 7);
  EXPECT_THAT(Ctl(resume).err, HasSubstr("other data than worker b has"));
  WriteToyData(TestDir() / "b", "part", 100, 'a');
  EXPECT_THAT(Ctl(resume).err, HasSubstr("other data than worker b has"));
}

TEST_F(Inputs, OnlyAWorkerWithTheLostPartTakesItsPlace) {
  StartCoordinator();
  for (const auto& [name, seed] : {std::pair{"a", 1}, {"b", 2}, {"like_a", 1}, {"like_b", 2}})
    WriteToyData(TestDir() / name, "part", 100, seed);
  StartWorker("a");
  Program& victim = StartWorker("b");
  const std::string id = SubmitEndless("data { train: 'part-images-idx3' partitioned: true }");
  victim.Signal(SIGKILL);
  StartWorker("like_a");
  EXPECT_THAT(Await(id, [](const JobStatus& job) { return !job.warning().empty(); }).warning(),
              HasSubstr("like_a: its data differs"));
  StartWorker("like_b");
  EXPECT_EQ(AwaitProgress(id, 2).workers(1).name(), "like_b");
}

using Stores = ClusterTest;

TEST_F(Stores, AJobThatDivergesFailsAndResumesFromItsOwnFolder) {
  StartCoordinator();
  StartWorker("a");
  StartWorker("b");
  EXPECT_ERROR(
      client().Submit(Parse<Job>(ToyJobText(TestDir()) + "checkpoint { store: '/dev/null/x' }")),
      "checkpoint.store: cannot make");
  const std::string id = Submit(absl::StrCat(
      "optimizer { sgd {} } checkpoint { at_end: true every_rounds: 1 keep: 1 store: '",
      TestDir().string(), "/shared' }"));
  const int64_t rounds = AwaitEnd(id).rounds();
  const Finished diverged = Ctl(
      {"resume", id, "--wait", "--set", "stop.steps=200", "--set", "optimizer.learning_rate=1e30"});
  EXPECT_EQ(diverged.status, 1);
  EXPECT_THAT(diverged.err, HasSubstr("NaN"));
  EXPECT_EQ(Ctl({"resume", id, "--wait", "--set", "optimizer.learning_rate=1e-3"}).status, 0);
  EXPECT_EQ(AwaitEnd(id).resumed_from_round(), rounds);
  EXPECT_TRUE(CheckpointsIn(TestDir() / "state").empty());
}

TEST_F(Stores, AFullDiskIsReportedAndCostsNeitherTheRunNorACheckpoint) {
  const Words small_disk = {
      "unshare", "--mount", "sh", "-c", "mount -t tmpfs -o size=8m none state && exec \"$@\"",
      "sh"};
  ASSERT_OK(MakeDirectories(TestDir() / "state"));
  Words probe = small_disk;
  probe.emplace_back("true");
  if (!RunCommand(probe, 30, TestDir()).ok()) GTEST_SKIP() << "it needs root";
  const Path state = absl::StrCat("/proc/", StartCoordinator("", small_disk).pid(), "/root",
                                  TestDir().string(), "/state");
  StartWorker("a");
  Program& victim = StartWorker("b");
  const std::string id = SubmitEndless("min_workers: 1 checkpoint { every_seconds: 0.5 keep: 1 }");
  Await(id, &JobStatus::has_checkpoint_round);
  // Pruning frees room, so the disk is filled until a write has failed.
  std::ofstream ballast(state / "ballast");
  const auto is_full = [&](const JobStatus& job) {
    for (ballast.clear(); ballast << std::string(4096, 'x') << std::flush;) {
    }
    return job.warning().find("cannot store a checkpoint") != std::string::npos;
  };
  Await(id, is_full);
  victim.Signal(SIGKILL);
  AwaitProgress(id, 1);
  EXPECT_THAT(Await(id, is_full).warning(), HasSubstr("No space left"));
  const int64_t round = client().CancelUnsaved(id).value().checkpoint_round();
  ballast.close();
  std::filesystem::remove(state / "ballast");
  EXPECT_EQ(Ctl({"resume", id, "--wait", "--set", "stop.steps=1"}).status, 0);
  EXPECT_GE(AwaitEnd(id).resumed_from_round(), round);
}

}  // namespace
}  // namespace tandem
