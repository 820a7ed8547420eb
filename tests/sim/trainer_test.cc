// The training loop and the model on the strict device, which stands in for a GPU.

#include <cstdlib>
#include <numeric>

#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/strict_device.h"
#include "tests/sim/direct_training.h"
#include "tests/support/expect.h"
#include "tests/support/reference_mlp.h"
#include "tests/support/toy_data.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"
#include "worker/sync/table/local_rows.h"

namespace tandem {
namespace {

Job ToyJob(const std::string& changes) { return Parse<Job>(ToyJobText(TestDir()) + changes); }

TEST(Trainer, TheStrictDeviceTrainsAsTheCpuDoes) {
  for (const char* sync :
       {"bsp {}", "local_sgd { period: 3 }", "losp { min_steps: 2 merge_after: 1 }"}) {
    const Job job = ToyJob(absl::StrCat(
        "optimizer { adamw { epsilon: 1e-4 } clip_norm: 0.5 } stop { steps: 12 } eval { "
        "every_steps: 5 } push { raw {} } pull { raw {} } sync { ",
        sync, " }"));
    const Trained strict = Train(job, {NewStrictDevice().get(), NewStrictDevice().get()});
    const Trained cpu = Train(job, {NewCpuDevice(1).get(), NewCpuDevice(1).get()});
    EXPECT_THAT(strict.model, testing::Pointwise(testing::FloatNear(2e-5), cpu.model)) << sync;
    EXPECT_NEAR(strict.status.train_loss(), cpu.status.train_loss(), 1e-5);
    EXPECT_NEAR(strict.status.metrics().loss(), cpu.status.metrics().loss(), 1e-5);
  }
}

// The owner fails a job whose replicas' hashes differ. The periods are fixed, since automatic ones
// follow the clock.
TEST(Trainer, DifferentDevicesKeepOneReplicaAndLearn) {
  for (const char* changes : {"sync { losp { min_steps: 4 } }",
                              "sync { losp { min_steps: 2 fragments: 2 } } push { casq { ids: "
                              "ENTROPY } } pull { top_k { casq {} } }",
                              "sync { bsp {} } optimizer { clip_norm: 1 } pull { qsgd {} }"}) {
    const Trained trained =
        Train(ToyJob(changes), {NewStrictDevice().get(), NewCpuDevice(2).get()});
    EXPECT_GT(trained.status.metrics().accuracy(), 0.95) << changes;
  }
}

TEST(Trainer, AccumulationChangesNothingButRounding) {
  const std::string bsp =
      "sync { bsp {} } optimizer { adamw { epsilon: 1e-4 } } stop { steps: 10 }";
  const Trained whole = Train(ToyJob(bsp), {NewCpuDevice(1).get(), NewCpuDevice(1).get()});
  const Trained parts =
      Train(ToyJob(bsp + "accumulation: 4"), {NewStrictDevice().get(), NewCpuDevice(1).get()});
  EXPECT_THAT(parts.model, testing::Pointwise(testing::FloatNear(1e-5), whole.model));
  EXPECT_NEAR(parts.status.train_loss(), whole.status.train_loss(), 1e-5);
}

// After one step, the workers' running statistics are what they measured on their first batches.
TEST(Trainer, StatisticsAreAveragedExactlyUnderAnyCodec) {
  for (const char* sync : {"bsp {}", "losp { max_steps: 1 }"}) {
    Job job = ToyJob(absl::StrCat(
        "push { qsgd { bits: 1 } } pull { top_k {} } stop { steps: 1 } sync { ", sync, " }"));
    *job.mutable_model() = Parse<ModelConfig>("resnet18 { width: 2 }");
    const std::vector<float> model =
        Train(job, {NewStrictDevice().get(), NewCpuDevice(1).get()}).model;
    const auto device = NewCpuDevice(1);
    std::vector<float> mean;
    for (const int rank : {0, 1}) {
      const auto alone =
          Learner::Create(job, rank, LoadData(job, "").value(), device.get()).value();
      ASSERT_OK(alone->ComputeGradient());
      const int64_t first = ParameterCount(alone->layout());
      mean.resize(model.size() - first);
      for (size_t i = 0; i < mean.size(); ++i)
        mean[i] += alone->whole_state().weights()[first + i] / 2;
    }
    ASSERT_EQ(mean.size(), 300);
    EXPECT_THAT(std::vector(model.end() - 300, model.end()),
                testing::Pointwise(testing::FloatNear(1e-4), mean))
        << sync;
  }
}

TEST(Learner, WithATableTheStrictDeviceTrainsAsTheCpuDoes) {
  const Job job = Parse<Job>(ToyTableJobText(TestDir()) +
                             "table { sgd {} } optimizer { sgd {} learning_rate: 0.1 }");
  const JobData data = LoadData(job, "").value();
  std::vector<double> losses;
  for (const auto& device : {NewStrictDevice(), NewCpuDevice(2)}) {
    const auto learner = Learner::Create(job, 0, data, device.get()).value();
    LocalRows rows(Table::Create(job, learner->layout().table(), 0).value());
    learner->UseRows(&rows);
    for (int step = 0; step < 20; ++step) {
      ASSERT_TRUE(learner->Ready().value());
      ASSERT_OK(learner->ComputeGradient());
      EXPECT_OK(learner->ApplyGradient(step, 20));
    }
    losses.push_back(learner->Evaluate(learner->whole_state().weights()).value()->loss_sum());
  }
  EXPECT_NEAR(losses[0], losses[1], 1e-4);
}

TEST(Learner, ItsGradientIsTheSlopeOfAnIndependentLoss) {
  const Job job = ToyJob("workers: 1 batch_size: 500");
  const JobData data = LoadData(job, "").value();
  ReferenceMlp reference(job, data);
  const auto device = NewCpuDevice(1);
  const auto learner = Learner::Create(job, 0, data, device.get()).value();
  std::ranges::copy(reference.weights, learner->whole_state().weights());
  ASSERT_OK(learner->ComputeGradient());

  const auto loss_at = [&](size_t i, double shift) {
    reference.weights[i] += shift;
    double sum = 0;
    for (int row = 0; row < 500; ++row) sum += reference.Loss(*data.train, row, nullptr);
    reference.weights[i] -= shift;
    return sum / 500;
  };
  EXPECT_NEAR(learner->TakeLoss().value().value(), loss_at(0, 0), 1e-6);
  size_t end = 0;
  for (const Layout::Tensor& tensor : learner->layout().tensors()) {
    end += TensorSize(tensor);
    for (const size_t i : {end - 1, end - 3}) {
      EXPECT_NEAR(learner->whole_state().gradient()[i],
                  (loss_at(i, 1e-7) - loss_at(i, -1e-7)) / 2e-7, 1e-6)
          << tensor.name();
    }
  }
}

}  // namespace
}  // namespace tandem
