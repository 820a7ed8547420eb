// The CUDA back end on the emulated GPU, in this process.

#include <regex>

#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/conformance/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/emulator/emulator.h"
#include "kernels/plugin.h"
#include "kernels/reference/strict_device.h"
#include "tests/sim/direct_training.h"
#include "tests/support/expect.h"
#include "tests/support/toy_data.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"
#include "worker/sync/dense/replica.h"

extern "C" const tandem::Plugin kTandemPluginV3;

namespace tandem {
namespace {

using conformance::Suite;
using emulator::counts;
using emulator::settings;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

std::string warnings;

std::unique_ptr<Device> NewGpu() {
  return kTandemPluginV3.open_device([](const std::string& message) { warnings += message; })
      .value();
}

class Gpu : public testing::Test {
 protected:
  Gpu() {
    emulator::Reset();
    warnings.clear();
    GTEST_FLAG_SET(death_test_style, "threadsafe");
  }
};

// Compares the cases whose names start so, and returns the first difference.
absl::Status Conform(const std::string& prefix, bool large = false) {
  const auto gpu = NewGpu();
  const auto reference = NewStrictDevice();
  absl::Status status = absl::NotFoundError("no case starts with " + prefix);
  for (const conformance::Case& test : conformance::Table()) {
    if (!test.name.starts_with(prefix) || (test.large && !large)) continue;
    EXPECT_EQ(gpu->SetPrecision(test.precision), test.precision);
    status = Compare(test, *gpu, *reference);
    if (!status.ok()) break;
  }
  return status;
}

TEST_F(Gpu, EveryCaseConformsInBothThreadOrders) {
  for (const int reverse : {0, 1}) {
    settings().reverse = reverse;
    EXPECT_OK(Conform("", /*large=*/true)) << "reverse: " << reverse;
  }
  EXPECT_EQ(warnings, "");
}

TEST_F(Gpu, ConformsWhereTheLibrariesCannotFuse) {
  settings().refuse = "epilogues sdpa";
  for (const char* prefix : {"gemm", "epilogues", "attend"}) EXPECT_OK(Conform(prefix));
  EXPECT_THAT(warnings, testing::HasSubstr("slower path for attention over 64 tokens"));
}

// Four sequences of this shape would take cuDNN 1 GiB.
TEST_F(Gpu, FusedAttentionTakesLongSequencesAFewAtATime) {
  constexpr ops::AttentionShape kShape{4, 4096, 8, 1, 8};
  settings().idle = 1;
  const auto gpu = NewGpu();
  gpu->SetPrecision(Precision::kBf16);
  Arena arena(gpu.get());
  const ops::Attention op{
      kShape, arena.NewTensor(ops::DType::kBf16, kShape.Tokens() * kShape.InputWidth()),
      arena.NewTensor(ops::DType::kBf16, kShape.Tokens() * kShape.OutputWidth()),
      arena.New<float>(kShape.Tokens() * kShape.heads)};
  gpu->Run(op);
  EXPECT_OK(gpu->Synchronize());
  EXPECT_EQ(counts().launches, 2);
  EXPECT_EQ(counts().attended, (std::vector<std::array<const void*, 3>>{
                                   {op.qkv.data, op.y.data, op.log_sums},
                                   {(op.qkv + 2 * 4096 * 80).data, (op.y + 2 * 4096 * 64).data,
                                    op.log_sums + 2 * 8 * 4096}}));
}

TEST_F(Gpu, PackedDocumentsTakeFusedAttention) {
  constexpr ops::AttentionShape kShape{4, 4096, 8, 1, 8};
  settings().idle = 1;
  const auto gpu = NewGpu();
  gpu->SetPrecision(Precision::kBf16);
  Arena arena(gpu.get());
  gpu->Run(
      ops::Attention{kShape,
                     arena.NewTensor(ops::DType::kBf16, kShape.Tokens() * kShape.InputWidth()),
                     arena.NewTensor(ops::DType::kBf16, kShape.Tokens() * kShape.OutputWidth()),
                     arena.New<float>(kShape.Tokens() * kShape.heads),
                     {},
                     arena.New<int32_t>(kShape.Tokens())});
  EXPECT_OK(gpu->Synchronize());
  // A bias and a fused kernel for each half.
  EXPECT_EQ(counts().launches, 4);
  EXPECT_EQ(counts().attended.size(), 2);
}

TEST_F(Gpu, AnAllocationAfterAFaultBlamesTheFault) {
  const auto gpu = NewGpu();
  Arena arena(gpu.get());
  settings().fail_launch = counts().launches + 1;
  gpu->Run(ops::Fill{arena.New<float>(1), 1, 0});
  EXPECT_ERROR(gpu->Synchronize(), "illegal memory access");
  arena.New<float>(1);
  EXPECT_ERROR(arena.status(), "illegal memory access");
  EXPECT_THAT(arena.status().message(), testing::Not(testing::HasSubstr("cannot hold")));
}

TEST_F(Gpu, EachDeletedBarrierIsCaught) {
  const auto codec = [] { return Conform("codec/top_123_"); };
  ASSERT_OK(codec());
  const std::set<int> barriers = counts().barriers;
  EXPECT_EQ(barriers.size(), 6);
  for (const int line : barriers) {
    // Wrong indices may crash the kernel too.
    const auto run = [&] {
      settings().skip_barrier = line;
      for (const int reverse : {0, 1}) {
        settings().reverse = reverse;
        if (!codec().ok()) std::abort();
      }
    };
    EXPECT_DEATH(run(), "") << "the barrier on line " << line;
  }
}

TEST_F(Gpu, AMissingStreamWaitIsCaught) {
  const auto doubled = [] {
    const auto gpu = NewGpu();
    Arena arena(gpu.get());
    Mirror<float> in(arena, 1, Stream::kInput);
    Mirror<float> out(arena, 1);
    *in.host() = 21;
    in.Upload();
    gpu->Run(ops::Scale{out.device(), in.device(), 2, 1});
    out.Download();
    EXPECT_OK(out.Wait());
    return *out.host();
  };
  EXPECT_EQ(doubled(), 42);
  settings().skip_stream_waits = 1;
  EXPECT_EQ(doubled(), 0);
}

TEST_F(Gpu, AHostAccessToDeviceMemoryIsCaught) {
  const auto gpu = NewGpu();
  Arena arena(gpu.get());
  volatile float* value = arena.New<float>(1);
  EXPECT_DEATH(*value = 1, "");
}

TEST_F(Gpu, PtxasReportsNoSpillAndNoLargeStack) {
  const std::string report = ReadFile("kernels/cuda/ptxas.txt").value();
  const std::regex usage(R"((\d+) bytes stack frame, (\d+) bytes spill stores)");
  int kernels = 0;
  for (std::sregex_iterator at(report.begin(), report.end(), usage), end; at != end;
       ++at, ++kernels) {
    EXPECT_LE(std::stoi((*at)[1]), 256);
    EXPECT_EQ(std::stoi((*at)[2]), 0);
  }
  EXPECT_GT(kernels, 100);
}

Job ToyJob(const std::string& model, const std::string& changes = "") {
  auto job = Parse<Job>(ToyJobText(TestDir()) +
                        "optimizer { adamw { epsilon: 1e-3 } clip_norm: 1 } " + changes);
  *job.mutable_model() = Parse<ModelConfig>(model);
  if (job.model().has_gpt() || job.model().has_llama()) {
    std::string text;
    for (int i = 0; i < 150; ++i) absl::StrAppend(&text, i % 13, " ");
    *job.mutable_data() =
        Parse<DataConfig>("train: '" + WriteTestFile("text", text).string() + "'");
    job.set_batch_size(2);
  }
  return job;
}

constexpr char kMlp[] = "mlp { hidden: [96, 40] }";
constexpr char kCnn[] = "cnn { channels: 8 hidden: 16 }";
constexpr char kGpt[] = "gpt { layers: 1 heads: 2 width: 16 context: 8 dropout: 0.1 }";

std::unique_ptr<Learner> AfterSteps(const Job& job, Device& device, int steps) {
  auto learner = Learner::Create(job, 0, LoadData(job, "").value(), &device).value();
  for (int step = 0; step < steps; ++step) {
    EXPECT_OK(learner->ComputeGradient());
    EXPECT_OK(learner->ApplyGradient(step, 100));
  }
  return learner;
}

std::vector<float> WeightsOf(const Learner& learner) {
  std::vector<float> weights(ValueCount(learner.layout()));
  EXPECT_OK(CopyToHost(learner.device(), weights.data(), learner.whole_state().weights(),
                       4 * weights.size()));
  return weights;
}

TEST_F(Gpu, LoadsOnlyTheLibrariesThatAModelUses) {
  const auto gpu = NewGpu();
  EXPECT_OK(conformance::SelfCheck(*gpu, Precision::kFp32, {Suite::kRounds}));
  EXPECT_THAT(counts().libraries, ElementsAre());
  for (const char* model : {kMlp, kGpt}) AfterSteps(ToyJob(model), *gpu, 1);
  EXPECT_THAT(counts().libraries, ElementsAre("cublasLt"));
  AfterSteps(ToyJob(kGpt, "precision: BF16"), *gpu, 1);
  EXPECT_THAT(counts().libraries, ElementsAre("cublasLt", "cudnn"));
  EXPECT_EQ(gpu->Description(), "CUDA (emulated GPU, bf16)");
}

// Dropout's masks must change from step to step under a graph too.
TEST_F(Gpu, AStepIsOneGraphAndGivesTheSameBitsAsWithout) {
  for (const char* model : {kMlp, kCnn, kGpt}) {
    const Job job = ToyJob(model, "precision: BF16");
    settings().refuse = "graphs";
    const std::vector<float> expected = WeightsOf(*AfterSteps(job, *NewGpu(), 8));
    emulator::Reset();
    const auto gpu = NewGpu();
    const auto learner = AfterSteps(job, *gpu, 8);
    EXPECT_EQ(WeightsOf(*learner), expected) << model;

    counts() = {};
    ASSERT_OK(learner->ComputeGradient());
    // Besides the graph: the pass's seed.
    EXPECT_EQ(counts().launches, 2) << model;
    EXPECT_EQ(counts().graph_launches, 1) << model;
    EXPECT_EQ(counts().allocations + counts().pinnings, 0) << model;
    // The feed asks whether the copies of the batch before the last have ended.
    EXPECT_EQ(counts().host_waits, 2) << model;
  }
}

TEST_F(Gpu, EachModelTrainsAsOnTheCpu) {
  for (const char* model : {kMlp, kCnn, "resnet18 { width: 2 }", kGpt}) {
    const Job job = ToyJob(model);
    EXPECT_THAT(WeightsOf(*AfterSteps(job, *NewGpu(), 3)),
                Pointwise(FloatNear(2e-4), WeightsOf(*AfterSteps(job, *NewCpuDevice(1), 3))))
        << model;
  }
}

// Its blocks' activations take 77 MB, or 3 MB if they share them.
TEST_F(Gpu, ALlamaRecomputesWhenMemoryIsShortOrSaysWhatHelps) {
  Job job = ToyJob("llama { layers: 24 heads: 1 width: 8 mlp_width: 512 context: 16 }");
  job.set_batch_size(32);
  settings().memory_mb = 64;
  const auto create = [&] {
    const auto gpu = NewGpu();
    return Learner::Create(job, 0, LoadData(job, "").value(), gpu.get()).status();
  };
  EXPECT_OK(create());
  job.set_recompute(false);
  EXPECT_ERROR(create(), "a higher accumulation; recompute: true");
}

// The model has 12 chunks, which a GPU codes in one batch and the CPU one by one. With these shares
// the next step runs beside the encoding, or waits for it.
TEST_F(Gpu, RoundsGiveTheCpusModel) {
  for (const char* sync :
       {"losp { min_steps: 2 merge_after: 1 }",
        "losp { min_steps: 2 merge_after: 1 keep: 0.25 fragments: 2 }", "bsp {}"}) {
    const Job job = ToyJob(
        "mlp { hidden: [256, 120] }",
        absl::StrCat("stop { steps: 8 } push { half {} } pull { half {} } sync { ", sync, " }"));
    EXPECT_THAT(Train(job, {NewGpu().get(), NewGpu().get()}).model,
                Pointwise(FloatNear(2e-5),
                          Train(job, {NewCpuDevice(1).get(), NewCpuDevice(1).get()}).model))
        << sync;
  }
}

// A replica with weights of its own, whose rounds are answered by the test.
class LoneReplica {
 public:
  LoneReplica(const Job& job, int64_t parameters, std::unique_ptr<Device> device,
              int chunk = kLargestChunk)
      : device_(std::move(device)), arena_(device_.get()), weights_(arena_.New<float>(parameters)) {
    plan.mutable_layout()->add_tensors()->add_shape(parameters);
    plan.add_owners();
    for (int64_t offset = 0; offset < parameters; offset += chunk) {
      plan.add_chunks()->set_offset(offset);
      plan.mutable_chunks()->rbegin()->set_size(
          static_cast<int>(std::min<int64_t>(chunk, parameters - offset)));
    }
    CutFragments(job, plan);
    replica.emplace(job, &plan, 0, weights_, weights_, arena_);
    replica->Start();
  }

  std::vector<absl::Cord> Push() {
    std::vector<absl::Cord> payloads;
    replica->Begin(kRound, 0);
    EXPECT_TRUE(replica->UpdateIsFinite().value());
    EXPECT_OK(
        replica->Encode(/*has_steps=*/true, absl::OkStatus,
                        [&](int, const absl::Cord& payload) { payloads.push_back(payload); }));
    return payloads;
  }

  // Replies come in any order, and each names its density.
  void Merge(const Codec& codec, absl::FunctionRef<int(int)> kept) {
    std::map<std::pair<int, int>, absl::Cord> replies;
    const std::vector<int> chunks = ChunksOfRound(plan, kRound);
    for (auto place = static_cast<int>(chunks.size()); place-- > 0;) {
      const int n = plan.chunks(chunks[place]).size();
      absl::Cord& reply = replies[{n, kept(place)}];
      if (reply.empty()) {
        std::vector<float> values = Noise(n);
        reply = codec.Keeping(kept(place)).Pack(absl::MakeSpan(values), 1);
      }
      ASSERT_OK(replica->Accept(chunks[place], kept(place), reply));
    }
    replica->Merge();
  }

  static std::vector<float> Noise(int64_t n) {
    std::vector<float> values(n);
    for (uint32_t i = 0; i < n; ++i) values[i] = ops::Uniform(n, i) - 0.5F;
    return values;
  }
  void SetWeights(const std::vector<float>& values) {
    EXPECT_OK(CopyToDevice(*device_, weights_, values.data(), 4 * values.size()));
  }
  std::vector<float> Weights() {
    std::vector<float> values(ValueCount(plan.layout()));
    EXPECT_OK(CopyToHost(*device_, values.data(), weights_, 4 * values.size()));
    return values;
  }

  static constexpr int64_t kRound = 1;
  Plan plan;

 private:
  std::unique_ptr<Device> device_;
  Arena arena_;
  float* weights_;

 public:
  std::optional<Replica> replica;
};

TEST_F(Gpu, BatchesOfChunksGiveTheCpusBytes) {
  constexpr int64_t kValues = 36 * 4096 + 77;
  for (const char* settings : {"", "workers: 4 push { qsgd {} } pull { casq { ids: ENTROPY } }",
                               "push { zfp {} } pull { int4 {} }", "sync { bsp {} }"}) {
    const auto job = Parse<Job>(settings);
    std::array<LoneReplica, 2> both = {
        {{job, kValues, NewGpu(), 4096}, {job, kValues, NewCpuDevice(1), 4096}}};
    std::vector<std::vector<absl::Cord>> payloads;
    for (LoneReplica& each : both) {
      each.SetWeights(LoneReplica::Noise(kValues));
      payloads.push_back(each.Push());
      each.Merge(Codec::ForPull(job, each.plan.layout()),
                 [](int place) { return place < 21 ? 100 : 31; });
    }
    EXPECT_EQ(payloads[0].size(), 37);
    EXPECT_TRUE(payloads[0] == payloads[1]) << settings;
    EXPECT_TRUE(both[0].Weights() == both[1].Weights()) << settings;
  }
}

TEST_F(Gpu, AnUpdateIsMeasuredAndClipped) {
  constexpr int64_t kValues = 20 * 4096 + 77;
  LoneReplica lone(Job(), kValues, NewGpu());
  std::vector<float> first = LoneReplica::Noise(kValues);
  lone.SetWeights(first);
  lone.replica->Start();
  std::vector<float> moved = first;
  for (float& weight : moved) weight += 2;
  lone.SetWeights(moved);
  lone.replica->Begin(LoneReplica::kRound, 0);
  EXPECT_NEAR(lone.replica->MeasureUpdate().value().norm, 2 * std::sqrt(kValues), 1e-2);
  lone.replica->ScaleUpdate(0.25);
  for (float& weight : first) weight += 0.5F;
  EXPECT_THAT(lone.Weights(), Pointwise(FloatNear(1e-6), first));
}

TEST_F(Gpu, ARoundOfGpt2TakesFewLaunchesAndPinsNothing) {
  constexpr int64_t kValues = 124'439'808;
  settings().idle = 1;
  for (const auto& [settings, push, merge] :
       {std::tuple{"workers: 2 sync { losp { fragments: 1 } }", 14, 18},
        {"workers: 8 sync { losp { fragments: 1 keep: 0.25 } }", 20, 18},
        {"workers: 8", 14, 18}}) {
    const auto job = Parse<Job>(settings);
    LoneReplica lone(job, kValues, NewGpu());
    counts() = {};
    lone.replica->Begin(LoneReplica::kRound, 0);
    EXPECT_OK(lone.replica->MeasureUpdate());
    lone.Push();
    EXPECT_EQ(counts().launches, push) << settings;
    lone.Merge(Codec::ForPull(job, lone.plan.layout()), [](int) { return 0; });
    EXPECT_EQ(counts().launches - push, merge) << settings;
    EXPECT_EQ(counts().pinnings + counts().allocations, 0) << settings;
  }
}

TEST_F(Gpu, BlockingCopiesPinNothing) {
  const auto gpu = NewGpu();
  EXPECT_OK(conformance::SelfCheck(*gpu, Precision::kFp32, {Suite::kLayers}));
  EXPECT_EQ(counts().pinnings, 1);
}

// Whichever allocation fails, the job says so, and the GPU serves the next one.
TEST_F(Gpu, AFailedAllocationIsReportedAndLeavesTheGpuSound) {
  const Job job = ToyJob(kGpt);
  const JobData data = LoadData(job, "").value();
  const auto gpu = NewGpu();
  const auto step = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto learner, Learner::Create(job, 0, data, gpu.get()));
    RETURN_IF_ERROR(learner->ComputeGradient());
    return learner->TakeLoss().status();
  };
  ASSERT_OK(step());
  const int64_t total = counts().allocations;
  for (const int64_t which :
       {int64_t{1}, total / 2, total - 40, total - 8, total - 2, total - 1, total}) {
    settings().fail_allocation = counts().allocations + which;
    EXPECT_ERROR(step(), "out of memory") << which << " of " << total;
    gpu->Synchronize().IgnoreError();
  }
  EXPECT_OK(step());
}

}  // namespace
}  // namespace tandem
