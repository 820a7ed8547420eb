#include "worker/sync/dense/replica.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/cpu/cpu_device.h"
#include "kernels/ops/portable.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr int kSize = 5000;
using Floats = std::vector<float>;

class ReplicaTest : public testing::Test {
 protected:
  const Job job_ = Parse<Job>(R"(workers: 2 push { signs {} } pull { raw {} }
                                 sync { losp { keep: 0.25 compensation: 0.75 } })");
  const Plan plan_ = Parse<Plan>(
      "layout { tensors { shape: 5000 } } chunks { size: 5000 } workers {} workers {} owners {}");
  const std::unique_ptr<Device> device_ = NewCpuDevice(1);
  Arena arena_{device_.get()};
  Floats weights_ = Floats(kSize, 1);
  Replica replica_{job_, &plan_, 0, weights_.data(), nullptr, arena_};
};

// The arithmetic in docs/architecture.md, value by value. Each reply is half of the push.
TEST_F(ReplicaTest, DecaysItsResidualAndKeepsItsSharesInTheWeights) {
  replica_.Start();
  const double decay = 1 - 2 / std::numbers::pi / 4;
  std::vector<double> global(kSize, 1);
  std::vector<double> residual(kSize);
  std::vector<int> times_sent(kSize);
  for (int round = 0; round < 8; ++round) {
    for (int i = 0; i < kSize; ++i) {
      const float step = ops::Uniform(round, i) - 0.5F;
      weights_[i] += step;
      residual[i] = decay * residual[i] + step;
    }
    Floats pushed(kSize);
    replica_.Begin(round, 0);
    ASSERT_OK(replica_.Encode(
        /*has_steps=*/true, [] { return absl::OkStatus(); },
        [&](int /*chunk*/, const absl::Cord& payload) {
          absl::Cord bytes = payload;
          Codec(job_.push()).DecodeAdd(bytes, kSize, 1, pushed.data());
        }));
    Floats reply(kSize);
    for (int i = 0; i < kSize; ++i) {
      residual[i] -= pushed[i];
      times_sent[i] += pushed[i] != 0 ? 1 : 0;
      ASSERT_NEAR(weights_[i], global[i] + 0.75 * pushed[i] + 0.25 * residual[i], 1e-5);
      reply[i] = pushed[i] / 2;
      global[i] += reply[i];
    }
    ASSERT_OK(replica_.Accept(0, 0, Codec::Raw().Pack(absl::MakeSpan(reply), 0)));
    replica_.Merge();
    for (int i = 0; i < kSize; ++i) ASSERT_NEAR(weights_[i], global[i] + 0.25 * residual[i], 1e-5);
  }
  EXPECT_THAT(times_sent, testing::Each(2));
}

TEST_F(ReplicaTest, AMeasureHidesNoValueThatIsOutOfRange) {
  replica_.Start();
  replica_.Begin(0, 0);
  for (const float value : {3.0F, 1e25F, 2e30F, -INFINITY, NAN}) {
    weights_[kSize - 1] = value;
    EXPECT_EQ(replica_.UpdateIsFinite(replica_.MeasureUpdate().value()).value(),
              std::abs(value) < 1e30F)
        << value;
  }
}

}  // namespace
}  // namespace tandem
