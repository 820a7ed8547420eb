#include "common/aggregate/outer_rule.h"

#include <cmath>
#include <random>
#include <vector>

#include "common/aggregate/hop_sum.h"
#include "common/aggregate/owned_chunk.h"
#include "common/aggregate/reducer.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;
constexpr int kSize = 8192;

Layout LargeModel() { return Parse<Layout>("tensors { shape: 1000000 hidden: true }"); }
OuterRule RuleOf(const std::string& job) { return {Parse<Job>("workers: 8 " + job), LargeModel()}; }
Codec CodecFor(const std::string& config) { return Codec(Parse<CodecConfig>(config)); }

TEST(OuterRule, AdaptsOnlyUnderLospWithSparsePushesAndStepsOfOneSize) {
  EXPECT_TRUE(RuleOf("").adaptive());
  EXPECT_TRUE(RuleOf("model { guest {} } optimizer { adamw {} }").adaptive());
  EXPECT_TRUE(RuleOf("optimizer { muon {} } sync { losp { merge_after: 1 } }").adaptive());
  const Codec codec = CodecFor("top_k {}");
  for (const char* job :
       {"sync { bsp {} }", "sync { osp {} }", "sync { local_sgd {} }", "sync { outer {} }",
        "optimizer { sgd {} }", "push { int8 {} }", "model { guest {} }"}) {
    const OuterRule rule = RuleOf(job);
    EXPECT_EQ(rule.Rate(codec, {5, 5}, 90, 1), 1) << job;
    EXPECT_EQ(rule.PushDecay(codec) * rule.SumDecay(codec) * rule.ClosingDecay(codec, {5, 5}, 90),
              1);
  }
  EXPECT_FALSE(OuterRule(Parse<Job>("workers: 1"), LargeModel()).adaptive());
  // So small a model is sent whole.
  EXPECT_FALSE(
      OuterRule(Parse<Job>("workers: 8"), Parse<Layout>("tensors { shape: 785 }")).adaptive());
  EXPECT_EQ(RuleOf("sync { outer { residual_decay: 0.5 } }").PushDecay(codec), 0.5);
}

TEST(OuterRule, TheRateFollowsWorkersScheduleDensityAndCoherence) {
  const OuterRule rule = RuleOf("");
  const Codec sparse = CodecFor("top_k { density: 0.01 }");
  const std::vector<int64_t> eight(8, 4);
  EXPECT_NEAR(rule.Rate(sparse, eight, 0, 1), 2.43, 0.01);
  EXPECT_NEAR(rule.Rate(sparse, eight, 100, 1), 8.57, 0.01);
  EXPECT_NEAR(rule.Rate(sparse, {5, 5, 0}, 100, 1), 3.25, 0.01);
  EXPECT_NEAR(rule.Rate(sparse, std::vector<int64_t>(100, 1), 100, 1), 13.93, 0.01);
  EXPECT_NEAR(rule.Rate(CodecFor("top_k { density: 0.1 }"), eight, 0, 1), 1.44, 0.01);
  EXPECT_EQ(rule.Rate(CodecFor("top_k { density: 1 }"), eight, 0, 1), 1);
  EXPECT_NEAR(rule.Rate(sparse, eight, 100, 2.42), 8.57 / 4, 0.01);
  for (const double coherence : {8.0, HUGE_VAL})
    EXPECT_EQ(rule.Rate(sparse, eight, 100, coherence), 1);
  EXPECT_NEAR(rule.ClosingDecay(CodecFor("top_k { density: 0.1 }"), eight, 0), 1 / 1.44, 0.01);
  // What a peer sends is never trusted to be in range.
  EXPECT_EQ(rule.Rate(sparse, eight, 1 << 30, 1), rule.Rate(sparse, eight, 100, 1));
  EXPECT_EQ(rule.Rate(sparse, eight, -5, 1), rule.Rate(sparse, eight, 0, 1));
}

Floats Gaussian(int seed, float scale = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(kSize);
  for (float& value : values) value = scale * normal(random);
  return values;
}

Push PushOf(const Codec& codec, Floats values, int64_t samples = 1) {
  Push push;
  push.set_samples(samples);
  push.set_payload(codec.Pack(absl::MakeSpan(values), 0));
  return push;
}

Floats Decoded(const Codec& codec, absl::Cord payload) {
  Floats values(kSize);
  codec.DecodeAdd(payload, kSize, 1, values.data());
  return values;
}

double Coherence(const Codec& codec, const std::vector<Push>& pushes) {
  const auto count = static_cast<int>(pushes.size());
  Reducer reducer(kSize, count, count);
  for (int rank = 0; rank < count; ++rank) {
    const Push& push = pushes[rank];
    EXPECT_OK(reducer.Add(rank, push.samples(), codec, push.payload(), 0, push.coherence()));
  }
  return reducer.TakeSum().coherence;
}

TEST(Coherence, IsTheCountOfEqualUpdatesAndOneForUnrelatedOnes) {
  for (const char* config : {"top_k {}", "top_k { casq {} }", "signs {}"}) {
    const Codec codec = CodecFor(config);
    const auto push = [&](int seed, float scale = 1) {
      return PushOf(codec, Gaussian(seed, scale));
    };
    EXPECT_NEAR(Coherence(codec, {push(1), push(1), push(1)}), 3, 1e-4) << config;
    EXPECT_NEAR(Coherence(codec, {push(1), push(2), push(3)}), 1, 0.05) << config;
    EXPECT_EQ(Coherence(codec, {push(1, 0), push(2, 0)}), 1) << config;
    for (const float scale : {1e-40F, 1e28F})
      EXPECT_GE(Coherence(codec, {push(1, scale), push(1, scale)}), 1) << config;
  }
}

TEST(Coherence, ReachesTheOwnerThroughARelay) {
  const Codec codec = CodecFor("signs {}");
  Push push = PushOf(codec, Gaussian(1));
  push.set_annealed(70);
  std::map<int, HopInput> inputs = {{0, {push, 0}}, {1, {push, 0}}, {2, {push, 0}}};
  inputs[1].push.set_annealed(60);
  Floats residual;
  const Push sum = SumAtHop(Parse<Plan>("chunks { size: 8192 }"), inputs,
                            {kSize, codec, 0, 0, RuleOf("")}, &residual, 0)
                       .value();
  EXPECT_EQ(sum.annealed(), 60);
  EXPECT_NEAR(Coherence(codec, {sum, push}), 4, 1e-4);
}

// The owner's replies against the rule in docs/compression.md, value by value.
TEST(OwnedChunk, DecaysItsResidualAndAddsTheMeanAtTheRate) {
  const auto job = Parse<Job>(R"(workers: 2 batch_size: 1 push { top_k { density: 0.015625 } }
                                 pull { top_k { density: 0.015625 bits: 32 } })");
  const auto plan = Parse<Plan>(
      "layout { tensors { shape: 8192 } } chunks { size: 8192 } workers {} workers {} owners {}");
  const OwnedChunk::Rules rules(job, plan);
  Floats memory(OwnedChunk::Floats(rules, plan.chunks(0)));
  OwnedChunk chunk(&rules, plan, 0, std::shared_ptr<float>(memory.data(), [](float*) {}));
  chunk.Regroup(plan);
  std::vector<double> residual(kSize);
  for (int round = 0; round < 4; ++round) {
    const bool closing = round == 3;
    const int kept = closing ? Codec::kClosing : 0;
    const double rate = (1.6 * std::pow(2, 0.2) + 2 * std::pow(2, 0.7)) / 2;
    for (double& value : residual)
      value *= closing ? 1 / rate : 1 - 0.3 * (1 - std::exp(-6.0 / 64));
    for (int rank = 0; rank < 2; ++rank) {
      const Codec codec = rules.push_codec.Keeping(kept);
      Push push = PushOf(codec, Gaussian(2 * round + rank));
      push.set_round(round);
      push.set_kept(kept);
      push.set_annealed(50);
      ASSERT_OK(chunk.Add(rank, push, 0));
      const Floats update = Decoded(codec, push.payload());
      for (int i = 0; i < kSize; ++i) residual[i] += (closing ? 1 : rate) * update[i] / 2;
    }
    chunk.Close(round, 0);
    ASSERT_OK(chunk.Sum());
    const Floats reply = Decoded(rules.pull_codec.Keeping(kept), chunk.TakeSum().payload());
    for (int i = 0; i < kSize; ++i) {
      if (!closing && reply[i] == 0) continue;
      ASSERT_NEAR(reply[i], residual[i], closing ? 0.02 : 1e-5) << round;
      residual[i] = 0;
    }
  }
}

}  // namespace
}  // namespace tandem
