// Short whole jobs on the emulated GPU, with real processes.

#include <dlfcn.h>

#include "google/protobuf/text_format.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"
#include "worker/external/tandem.h"

namespace tandem {
namespace {

using nlohmann::json;
using testing::HasSubstr;

std::string PluginPath() {
  return std::filesystem::absolute("kernels/cuda/emulator/libtandem_emulated.so");
}

// A launcher, with one of the emulator's settings.
Words Emulated(const std::string& setting = "REVERSE=0") {
  return {"env", "TANDEM_CUDA_PLUGIN=" + PluginPath(), "TANDEM_EMULATOR_" + setting};
}

Finished RunJob(const std::string& text, const std::string& device,
                const Words& launcher = Emulated()) {
  std::string merged;
  EXPECT_TRUE(google::protobuf::TextFormat::PrintToString(Parse<Job>(text), &merged));
  WriteTestFile("job.txtpb", merged);
  return Tandem({"run", "job.txtpb", "--device", device, "--threads", "1", "--servers", "1",
                 "--dir", device, "--report", "report.json"},
                launcher);
}

json Train(const std::string& text, const std::string& device = "CUDA") {
  const Finished run = RunJob(text, device);
  EXPECT_EQ(run.status, 0) << run.err;
  return ReadJson(TestDir() / "report.json");
}

// A job that repeats gives nearly the CPU's loss. The report names the device.
void ExpectTheCpusLoss(const std::string& text, double tolerance,
                       const std::string& precision = "") {
  const json gpu = Train(text);
  EXPECT_THAT(gpu.dump(), HasSubstr("CUDA (emulated GPU" + precision + ")"));
  EXPECT_NEAR(gpu["metrics"]["loss"], Train(text + " precision: FP32", "CPU")["metrics"]["loss"],
              tolerance);
}

std::string ShortJob(const std::string& changes) {
  return ToyJobText(TestDir()) + "sync { bsp {} } stop { steps: 10 } " + changes;
}

std::string GptJob(const std::string& changes) {
  std::string text;
  for (int i = 0; i < 300; ++i) absl::StrAppend(&text, i % 13, " ");
  return absl::StrCat("model { gpt { layers: 2 heads: 2 width: 16 context: 8 } } data { train: '",
                      WriteTestFile("text", text).string(),
                      "' } optimizer { learning_rate: 0.01 clip_norm: 1 } batch_size: 4 workers: 2 "
                      "sync { bsp {} } stop { steps: 6 } ",
                      changes);
}

TEST(Models, Linear) { ExpectTheCpusLoss(ShortJob("model { linear {} }"), 1e-5); }
TEST(Models, Mlp) { ExpectTheCpusLoss(ShortJob("precision: TF32"), 2e-3, ", TF32"); }
TEST(Models, Cnn) {
  ExpectTheCpusLoss(ShortJob("model { cnn { channels: 8 hidden: 16 } } precision: BF16"), 0.02,
                    ", bf16");
}
TEST(Models, ResNet) {
  ExpectTheCpusLoss(
      ShortJob("model { resnet18 { width: 2 } } optimizer { sgd {} } stop { steps: 3 }"), 1e-3);
}
TEST(Models, Gpt) { ExpectTheCpusLoss(GptJob("precision: BF16"), 2e-3, ", bf16"); }
TEST(Models, GptWithMuonOnTheLibrarysProducts) {
  ExpectTheCpusLoss(
      GptJob("optimizer { muon {} } sync { local_sgd { period: 2 } } precision: BF16"), 0.01,
      ", bf16");
}
TEST(Models, ShardedGpt) {
  ExpectTheCpusLoss(GptJob("plan { ring {} sharded: true } precision: BF16"), 2e-3, ", bf16");
}

std::string LlamaJob(const std::string& sizes, const std::string& changes) {
  return GptJob(absl::StrCat("model { llama { context: 8 ", sizes, " } } ", changes));
}

constexpr char kLlamaSizes[] = "layers: 2 heads: 2 kv_heads: 1 width: 16 mlp_width: 24 ";

TEST(Models, ShardedLlama) {
  ExpectTheCpusLoss(LlamaJob(absl::StrCat(kLlamaSizes, "qk_norm: true tied: false"),
                             "plan { ring {} sharded: true } recompute: true precision: BF16"),
                    5e-3, ", bf16");
}
TEST(Models, LlamaWithLoraAndItsText) {
  Train(LlamaJob(absl::StrCat(kLlamaSizes, "qkv_bias: true"), ""), "CPU");
  std::filesystem::rename(TestDir() / "CPU", TestDir() / "base");
  ExpectTheCpusLoss(LlamaJob("lora { rank: 8 }", "init: 'base' precision: BF16"), 5e-3, ", bf16");
  // The text is longer than the context, so the cache starts again on the way.
  const auto text = [](const char* device) {
    const Finished run = Tandem(
        {"predict", "CUDA", "--prompt", "1 2 3", "--length", "20", "--device", device}, Emulated());
    EXPECT_EQ(run.status, 0) << run.err;
    return run.out;
  };
  EXPECT_EQ(text("CUDA"), text("CPU"));
}
TEST(Models, WithATable) {
  ExpectTheCpusLoss(
      ToyTableJobText(TestDir()) + "sync { bsp {} } table { staleness: 0 } stop { steps: 20 }",
      1e-4);
}

TEST(Commands, EvalGivesTheJobsLoss) {
  const json report = Train(ShortJob(""));
  const Finished eval =
      Tandem({"eval", "CUDA", "test-images-idx3", "--json", "--device", "CUDA"}, Emulated());
  ASSERT_EQ(eval.status, 0) << eval.err;
  EXPECT_NEAR(json::parse(eval.out)["loss"], report["metrics"]["loss"], 1e-5);
}

TEST(Commands, AutoStopsWhereAGpuCannotBeUsed) {
  const Finished old = RunJob(ShortJob(""), "AUTO", Emulated("DRIVER=12040"));
  EXPECT_EQ(old.status, 2);
  for (const char* part : {"supports CUDA 12.4", "580 or later", "--device CPU"})
    EXPECT_THAT(old.err, HasSubstr(part));
  Words hidden = Emulated("DRIVER=12040");
  hidden.emplace_back("CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(RunJob(ShortJob(""), "AUTO", hidden).status, 0);
}

TEST(Commands, TheRealPlugInLoadsWithoutNvidiasLibrariesAndNamesThem) {
  const Finished devices = Tandem({"devices"}, {"env", "CUDA_VISIBLE_DEVICES="});
  EXPECT_EQ(devices.status, 0) << devices.err;
  EXPECT_THAT(devices.out, testing::ContainsRegex("Fused attention: /[^ ]*/libtandem_sdpa.so\n"));
  EXPECT_THAT(ReadFile(BinDir() / "../lib/libtandem_cuda.so").value(),
              testing::Not(HasSubstr(std::string("libcudart.so"))));
}

class Cluster : public ClusterTest {
 protected:
  Program& StartGpuWorker(const std::string& name, const std::string& setting = "REVERSE=0") {
    return StartWorker(name, Emulated(setting), "CUDA");
  }
};

// The owner fails a job whose replicas' hashes differ.
TEST_F(Cluster, AGpuAndACpuKeepOneReplicaUnderEachCodec) {
  StartCoordinator();
  StartGpuWorker("gpu");
  StartWorker("cpu");
  for (const char* codec : {"raw {}", "half {}", "half { format: BF16 }", "int8 {}", "int4 {}",
                            "zfp {}", "qsgd {}", "casq {}", "signs { stride: 2 }",
                            "top_k { density: 0.2 }", "top_k { density: 0.2 casq {} }"}) {
    const JobStatus job = AwaitEnd(Submit(
        absl::StrCat("sync { losp { min_steps: 4 merge_after: 2 } } stop { steps: 60 } push { ",
                     codec, " } pull { ", codec, " }")));
    EXPECT_EQ(job.state(), JobStatus::SUCCEEDED) << codec << ": " << job.error();
    EXPECT_EQ(job.warning(), "") << codec;
    EXPECT_GT(job.metrics().accuracy(), 0.9) << codec;
  }
}

TEST_F(Cluster, AGpuAndACpuTakeTheSameMuonStepsUnderBsp) {
  StartCoordinator();
  StartGpuWorker("gpu");
  StartWorker("cpu");
  const JobStatus job = AwaitEnd(Submit("optimizer { muon {} } sync { bsp {} } stop { steps: 5 }"));
  EXPECT_EQ(job.state(), JobStatus::SUCCEEDED) << job.error();
  EXPECT_EQ(job.warning(), "");
}

TEST_F(Cluster, AResumedJobEqualsAnUnbrokenOne) {
  StartCoordinator();
  StartGpuWorker("a");
  StartGpuWorker("b");
  const std::string bsp = "sync { bsp {} } push { int8 {} } ";
  const std::string id = SubmitEndless(bsp);
  const int64_t saved = Cancel(id).checkpoint_round();
  const int64_t steps = saved + 10;
  const Finished resume =
      Ctl({"resume", id, "--set", absl::StrCat("stop.steps=", steps), "--wait"});
  ASSERT_EQ(resume.status, 0) << resume.err;
  const JobStatus resumed = AwaitEnd(id);
  EXPECT_EQ(resumed.resumed_from_round(), saved);
  EXPECT_EQ(resumed.model_hash(),
            AwaitEnd(Submit(absl::StrCat(bsp, "stop { steps: ", steps, " }"))).model_hash());
}

class OneBadGpu : public Cluster,
                  public testing::WithParamInterface<std::pair<const char*, const char*>> {};

TEST_P(OneBadGpu, IsSetAsideAndTheOtherWorkerFinishes) {
  const auto& [setting, cause] = GetParam();
  StartCoordinator();
  StartWorker("good");
  StartGpuWorker("bad", setting);
  ASSERT_TRUE(AwaitMembers(3));
  const JobStatus job =
      AwaitEnd(Submit("model { mlp { hidden: [1024, 384] } } sync { losp { min_steps: 4 "
                      "merge_after: 2 } } stop { steps: 200 }"));
  EXPECT_EQ(job.state(), JobStatus::SUCCEEDED) << job.error();
  EXPECT_THAT(job.warning(), testing::AllOf(HasSubstr("set aside worker bad"), HasSubstr(cause)));
  EXPECT_GE(job.examples(), 2 * 200 * 16);
  EXPECT_GT(job.metrics().accuracy(), 0.95);
  // The fault comes in mid-job, and no round is done again.
  if (std::string(setting).starts_with("FAIL")) {
    EXPECT_GT(job.bytes_pushed(), job.workers(0).bytes_pushed());
    EXPECT_THAT(Logs(job.id()), testing::Not(HasSubstr("starts again")));
  }
}

INSTANTIATE_TEST_SUITE_P(
    , OneBadGpu,
    testing::Values(std::pair{"MISSING=cublasLt",
                              "libcublasLt.so.13 was not found; install it with"},
                    std::pair{"MEMORY_MB=6", "cannot hold"},
                    std::pair{"FAIL_LAUNCH=1000", "illegal memory access"}));

TEST_F(Cluster, AJobThatFitsNoGpuFailsWithTheSizes) {
  StartCoordinator();
  StartGpuWorker("a", "MEMORY_MB=6");
  StartGpuWorker("b", "MEMORY_MB=6");
  const JobStatus job = AwaitEnd(Submit("model { mlp { hidden: [1024, 512] } }"));
  EXPECT_EQ(job.state(), JobStatus::FAILED);
  EXPECT_THAT(job.error(), testing::AllOf(HasSubstr("cannot hold"), HasSubstr("was free")));
}

// Minimises the distance to a point. It has neither cuBLAS nor cuDNN.
TEST_F(Cluster, TheCApiWorksOnDevicePointers) {
  StartCoordinator();
  setenv("TANDEM_CUDA_PLUGIN", PluginPath().c_str(), 1);
  setenv("TANDEM_EMULATOR_MISSING", "cublasLt cudnn", 1);
  void* runtime = dlopen(PluginPath().c_str(), RTLD_NOW);
  ASSERT_NE(runtime, nullptr) << dlerror();
  const auto allocate = reinterpret_cast<int (*)(float**, size_t)>(dlsym(runtime, "cudaMalloc"));
  const auto copy =
      reinterpret_cast<int (*)(void*, const void*, size_t, int)>(dlsym(runtime, "cudaMemcpy"));
  constexpr int64_t kSize = 5000;
  constexpr int kAnyDirection = 4;
  std::vector<float> host(kSize);
  float* weights = nullptr;
  ASSERT_EQ(allocate(&weights, 4 * kSize), 0);
  copy(weights, host.data(), 4 * kSize, kAnyDirection);

  const std::unique_ptr<tandem_session, decltype(&tandem_close)> owner(tandem_new(), tandem_close);
  tandem_session* session = owner.get();
  for (const auto& [path, value] : {std::pair{"coordinator", address_.c_str()},
                                    {"device", "CUDA"},
                                    {"job.name", "point"},
                                    {"job.workers", "1"},
                                    {"job.push", "{top_k{density:0.25}}"},
                                    {"job.sync", "{losp{max_steps:1}}"}}) {
    ASSERT_EQ(tandem_set(session, path, value), TANDEM_OK) << tandem_error(session);
  }
  ASSERT_EQ(tandem_register(session, "x", &kSize, 1, TANDEM_PARAMETER), TANDEM_OK);
  ASSERT_EQ(tandem_connect(session, weights, nullptr, 0), TANDEM_OK) << tandem_error(session);
  const auto target = [](int64_t i) { return static_cast<float>(i % 17) - 8; };
  tandem_action action = TANDEM_FLUSH;
  for (int steps = 100; action != TANDEM_DONE;) {
    const tandem_code code = tandem_step(session, &action);
    if (code == TANDEM_AGAIN) continue;
    ASSERT_EQ(code, TANDEM_OK) << tandem_error(session);
    if (action == TANDEM_COMPUTE && steps-- == 0) tandem_finish(session);
    if (action != TANDEM_APPLY) continue;
    copy(host.data(), weights, 4 * kSize, kAnyDirection);
    for (int64_t i = 0; i < kSize; ++i) host[i] += 0.1F * (target(i) - host[i]);
    copy(weights, host.data(), 4 * kSize, kAnyDirection);
  }
  EXPECT_THAT(tandem_status(session), HasSubstr("emulated GPU"));
  copy(host.data(), weights, 4 * kSize, kAnyDirection);
  for (int64_t i = 0; i < kSize; ++i) ASSERT_NEAR(host[i], target(i), 0.02) << i;
  unsetenv("TANDEM_CUDA_PLUGIN");
  unsetenv("TANDEM_EMULATOR_MISSING");
}

}  // namespace
}  // namespace tandem
