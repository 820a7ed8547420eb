// `tandem run` and `tandem check`, with real processes.

#include <csignal>

#include "absl/strings/str_split.h"
#include "common/layout/layout.h"
#include "tests/support/expect.h"
#include "tests/support/programs.h"
#include "tests/support/reference_mlp.h"
#include "tests/support/toy_data.h"
#include "worker/data/load_data.h"

namespace tandem {
namespace {

using testing::HasSubstr;

Words RunWords(const Words& more) {
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  Words words = {"run", "job.txtpb", "--dir", "out", "--report", "report.json", "--device", "cpu"};
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

nlohmann::json Succeed(const Words& more) {
  const Finished run = Tandem(RunWords(more));
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.err, testing::Not(HasSubstr("\r"))) << "stderr is no terminal";
  return ReadJson(TestDir() / "report.json");
}

TEST(Run, AModelThatHasBlownUpSucceedsOnlyWithAWarning) {
  EXPECT_EQ(Succeed({}).value("warning", ""), "");
  const nlohmann::json report = Succeed({"--set", "optimizer={ adamw {} learning_rate: 300 }",
                                         "--set", "stop.steps=10", "--set", "sync={ bsp {} }"});
  EXPECT_THAT(report.value("warning", ""), HasSubstr("worse on the test data than a constant"));
}

TEST(Run, BspMatchesOneProcessAndRepeatsOnAnyNumberOfShards) {
  // A larger epsilon keeps Adam from turning the rounding error of a near-zero gradient into a
  // step.
  const std::string optimizer = "{ adamw { epsilon: 1e-6 } learning_rate: 3e-3 clip_norm: 0.4 }";
  for (const int workers : {1, 2, 3}) {
    std::vector<std::string> hashes;
    for (const char* servers : {"1", "3", "3"}) {
      const nlohmann::json report =
          Succeed({"--servers", servers, "--threads", "1", "--set", "sync={bsp{}}", "--set",
                   "stop.steps=20", "--set", "optimizer=" + optimizer, "--set",
                   absl::StrCat("workers=", workers)});
      EXPECT_EQ(report["rounds"], 20);
      EXPECT_EQ(report["examples"], 20 * 16 * workers);
      EXPECT_EQ(report["shards"].size(), std::stoi(servers));
      hashes.push_back(report["model_hash"]);
    }
    EXPECT_THAT(hashes, testing::Each(hashes[0]));

    const auto job = Parse<Job>(
        absl::StrCat(ToyJobText(TestDir()), "workers: ", workers, " optimizer ", optimizer));
    ReferenceMlp reference(job, LoadData(job, "").value());
    int clipped = 0;
    for (int step = 0; step < 20; ++step) clipped += reference.Step() > 0.4 ? 1 : 0;
    EXPECT_GT(clipped, 0);
    const std::vector<float> model = ReadSafetensors(TestDir() / "out/model.safetensors").values;
    ASSERT_EQ(model.size(), reference.weights.size());
    double error = 0;
    for (size_t i = 0; i < model.size(); ++i) {
      error = std::max(error, std::abs(model[i] - reference.weights[i]));
    }
    RecordProperty(absl::StrCat("largest_error_", workers), absl::StrCat(error));
    EXPECT_LT(error, 5e-6);
  }
}

TEST(Run, EveryPolicyAndCodecLearns) {
  const std::pair<const char*, const char*> cases[] = {
      {"losp {}", "top_k {}"},
      {"osp { max_steps: 2 }", "half {}"},
      {"local_sgd { period: 4 }", "qsgd {}"},
      {"losp { fragments: 2 }", "casq { ids: ENTROPY }"},
      {"bsp {}", "half { format: BF16 }"}};
  for (const auto& [sync, codec] : cases) {
    const nlohmann::json report =
        Succeed({"--set", absl::StrCat("sync={", sync, "}"), "--set", "stop.steps=400", "--set",
                 absl::StrCat("push={", codec, "}"), "--set", absl::StrCat("pull={", codec, "}")});
    EXPECT_GT(report["metrics"]["accuracy"], 0.9) << sync;
  }
}

TEST(Run, ATargetStopsTheJobWithTheModelThatMetIt) {
  const nlohmann::json report =
      Succeed({"--set", "stop={target:0.9}", "--set", "eval.every_steps=8", "--set", "workers=3"});
  EXPECT_EQ(report["target_reached"], true);
  const Safetensors file = ReadSafetensors(TestDir() / "out/model.safetensors");
  EXPECT_EQ(file.header["2.weight"]["shape"], nlohmann::json({40, 96}));
  EXPECT_EQ(report["parameters"], file.values.size());
  EXPECT_EQ(report["model_hash"], HashText(HashParameters(0, file.values)));

  const auto job = Parse<Job>(ToyJobText(TestDir()));
  const JobData data = LoadData(job, "").value();
  ReferenceMlp reference(job, data);
  reference.weights.assign(file.values.begin(), file.values.end());
  double loss = 0;
  for (int i = 0; i < data.test->size(); ++i) loss += reference.Loss(*data.test, i, nullptr);
  EXPECT_NEAR(report["metrics"]["loss"].get<double>(), loss / 101, 1e-5);
}

TEST(Run, StopsByTimeOrEpochsAndCopesWithFewerRowsThanWorkers) {
  EXPECT_GE(
      Succeed({"--set", "stop={seconds:0.3}", "--set", "sync.losp.fragments=2"})["train_seconds"],
      0.3);
  const std::string tiny = WriteToyData(TestDir(), "tiny", 2);
  EXPECT_EQ(Succeed({"--set", "data={train:'" + tiny + "'}", "--set", "workers=3", "--set",
                     "stop={epochs:100}", "--set", "model.mlp.hidden=[]"})["steps"],
            3);
}

TEST(Run, ANanFailsTheJobWithTheWorkerAndTheStep) {
  const Finished run = Tandem(RunWords({"--set", "optimizer={sgd{} learning_rate:1e20}"}));
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, testing::ContainsRegex("worker worker-.: .* NaN or infinite at step 2"));
  EXPECT_EQ(ReadJson(TestDir() / "report.json")["state"], "FAILED");
  EXPECT_FALSE(Exists(TestDir() / "out/model.safetensors"));
}

TEST(Run, BadInputGivesOneMessageBeforeAnythingStarts) {
  const std::pair<Words, const char*> cases[] = {
      {{"--set", "batch_size=0"}, "batch_size must be at least 1"},
      {{"--set", "data.train=absent"}, "absent: No such file"},
      {{"--set", "stop.target=87"}, "stop.target is an accuracy, an AUC or a recall here"},
      {{"--set", "model={cnn{}}"}, "images of 8 x 8 pixels are too small"},
      {{"--set", "plan.servers.shards=3"}, "add --servers 3"}};
  for (const auto& [words, message] : cases) {
    const Finished run = Tandem(RunWords(words));
    EXPECT_EQ(run.status, 2);
    EXPECT_THAT(run.err, HasSubstr(message));
    EXPECT_EQ(std::ranges::count(run.err, '\n'), 1);
    EXPECT_FALSE(Exists(TestDir() / "out"));
  }
  EXPECT_EQ(Tandem({"run", "absent.txtpb"}).status, 2);
  EXPECT_EQ(Tandem({"fly"}).status, 2);
  EXPECT_THAT(Tandem({"run", "job.txtpb", "--report", "no/such/r.json"}).err, HasSubstr("no/such"));
}

TEST(Run, CudaNeverFallsBackAndAutoSaysWhatItChose) {
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Words no_gpu = {"env", "CUDA_VISIBLE_DEVICES="};
  const Finished cuda = Tandem({"run", "job.txtpb", "--device", "CUDA"}, no_gpu);
  EXPECT_EQ(cuda.status, 2);
  EXPECT_THAT(cuda.err, HasSubstr("no GPU can be used"));
  EXPECT_EQ(Tandem({"run", "job.txtpb", "--dir", "out"}, no_gpu).status, 0);
  EXPECT_THAT(ReadFile(TestDir() / "out/logs/worker-1.log").value(), HasSubstr("using the CPU"));
}

TEST(Run, CtrlCCancelsTheJobAndStopsEveryProcess) {
  Words words = RunWords({"--set", "stop.steps=1000000000"});
  words.insert(words.begin(), "tandem");
  Program run(words);
  ASSERT_TRUE(Eventually([&] { return run.err().find("loss") != std::string::npos; }));
  EXPECT_THAT(Tandem(RunWords({})).err, HasSubstr("out is in use"));
  run.Signal(SIGINT);
  EXPECT_EQ(run.Wait(), 1);
  EXPECT_EQ(ReadJson(TestDir() / "report.json")["state"], "CANCELLED");
  for (const Path& log : std::filesystem::directory_iterator(TestDir() / "out/logs")) {
    EXPECT_THAT(ReadFile(log).value(), HasSubstr("stopping")) << log;
  }
}

TEST(Bench, CodecGivesEachCodecsBytesAndError) {
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Finished bench = Tandem({"bench", "codec", "job.txtpb", "--device", "cpu"});
  EXPECT_THAT(bench.out, testing::ContainsRegex(
                             "raw \\{\\} +32.000 +0.0000 .*casq \\{ bits: 2 \\} +2.1.. +0\\.[2-7]"))
      << bench.err;
}

TEST(Check, AcceptsEveryShippedFileAndTellsTheKindsApart) {
  int files = 0;
  for (const Path& file : std::filesystem::recursive_directory_iterator("configs")) {
    if (file.extension() != ".txtpb") continue;
    const Finished check = Tandem({"check", std::filesystem::absolute(file)});
    const std::string stem = file.stem();
    EXPECT_THAT(check.out, HasSubstr(file.parent_path().filename() == "jobs" ? "valid job"
                                     : stem.ends_with("worker")              ? "valid worker"
                                                                             : "valid server"))
        << check.err;
    ++files;
  }
  EXPECT_GE(files, 4);
  EXPECT_THAT(
      Tandem({"check", WriteTestFile("both", "listen: 'localhost:1' coordinator: 'b:1'")}).out,
      HasSubstr("valid server"));
  const Finished typo = Tandem({"check", WriteTestFile("s", "\nlisen: 'a:1' roles: [SHARD]")});
  EXPECT_EQ(typo.status, 2);
  EXPECT_THAT(typo.err, HasSubstr("s:2: Message type \"tandem.ServerConfig\" has no field"));
  EXPECT_EQ(Tandem({"check", WriteTestFile("empty", "")}).status, 2);
  EXPECT_EQ(Tandem({"check", WriteTestFile("gpus", "gpus: 'all'")}).status, 0);
  EXPECT_THAT(Tandem({"check", WriteTestFile("gpus", "gpus: '0,0'")}).err,
              HasSubstr("different numbers"));
}

}  // namespace
}  // namespace tandem
