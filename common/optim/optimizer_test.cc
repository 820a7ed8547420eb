#include "common/optim/optimizer.h"

#include "kernels/cpu/cpu_device.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// The weights {1, 2} after two steps on the gradient {3, 4}.
std::vector<float> TwoSteps(const std::string& config) {
  const auto device = NewCpuDevice(1);
  Arena arena(device.get());
  Optimizer optimizer(Parse<Job>("optimizer { " + config + " }"),
                      Parse<Layout>("tensors { shape: [1, 2] hidden: true }"), ops::DType::kFp32,
                      arena);
  std::vector<float> weights = {1, 2};
  const std::vector<float> gradient = {3, 4};
  for (int step = 0; step < 2; ++step)
    EXPECT_OK(optimizer.Step(weights.data(), gradient.data(), step, 2));
  return weights;
}

auto Near(float first, float second) {
  return testing::ElementsAre(testing::FloatNear(first, 1e-6), testing::FloatNear(second, 1e-6));
}

TEST(Optimizer, FollowsTheRulesWorkedByHand) {
  EXPECT_THAT(TwoSteps("sgd {} learning_rate: 0.1"), Near(0.4, 1.2));
  EXPECT_THAT(TwoSteps("sgd { momentum: 0.5 } learning_rate: 0.1"), Near(0.25, 1));
  EXPECT_THAT(TwoSteps("sgd { weight_decay: 1 } learning_rate: 0.1"), Near(0.24, 0.86));
  EXPECT_THAT(TwoSteps("sgd {} learning_rate: 0.1 clip_norm: 1"), Near(0.88, 1.84));
  EXPECT_THAT(TwoSteps("sgd {} learning_rate: 0.1 clip_norm: 6"), Near(0.4, 1.2));
  // On a constant gradient Adam moves by the learning rate.
  EXPECT_THAT(TwoSteps("adamw { weight_decay: 1 } learning_rate: 0.1"), Near(0.62, 1.43));
}

TEST(LearningRate, WarmsUpAndThenFallsToItsFinalFraction) {
  const auto config =
      Parse<OptimizerConfig>("learning_rate: 2 warmup_steps: 4 cosine { final_fraction: 0.1 }");
  const std::pair<double, double> expected[] = {{0, 0.5},  {2, 1.5},   {3, 2},    {4, 2},
                                                {54, 1.1}, {104, 0.2}, {500, 0.2}};
  for (const auto& [step, rate] : expected) {
    EXPECT_NEAR(LearningRate(config, step, 105), rate, 1e-12) << step;
  }
  EXPECT_EQ(LearningRate(OptimizerConfig(), 999, 1000), 1e-3);
}

}  // namespace
}  // namespace tandem
