#include "worker/sync/tuner.h"

#include "common/placement/plan.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr int64_t kParameters = 1'200'000;

struct World {
  double bytes_per_second;
  double delay = 0.001;
  double step = 0.01;
  // Of a round that keeps nothing. Each 0.2 bits a parameter cost as much again.
  double coding = 0.0012;
  // The other worker's steps for each of this one's, and how long its push is awaited.
  int64_t other_pace = 1;
  double held = 0;
};

// One worker of two behind a modelled link.
class Rig {
 public:
  explicit Rig(const std::string& job = "") : job_(Parse<Job>(job)), tuner_(job_, plan_, 0) {}

  // Returns what the tuner has settled on.
  Tuning Run(const World& world) {
    for (int round = 0; round < 30; ++round) {
      const int kept = tuner_.BeforePush(steps_, static_cast<double>(steps_) * world.step);
      const Codec codec = Codec::ForPush(job_, plan_.layout()).Keeping(kept);
      const int64_t reply_bytes =
          Codec::ForPull(job_, plan_.layout()).Keeping(kept).Bytes(kParameters);
      link_seconds_ = 0;
      for (int chunk = 0; chunk < plan_.chunks_size(); ++chunk) {
        Push push;
        push.set_chunk(chunk);
        push.set_payload(std::string(codec.Bytes(plan_.chunks(chunk).size()), ' '));
        tuner_.OnSent(push, 0);
        link_seconds_ += static_cast<double>(push.payload().size()) / world.bytes_per_second;
        Reply reply;
        reply.set_chunk(chunk);
        reply.add_held_seconds(static_cast<float>(world.held));
        tuner_.OnReply(reply, world.delay + link_seconds_ + world.held);
      }
      times_fewer = 8.0 * kParameters * static_cast<double>(steps_) /
                    static_cast<double>(codec.Bytes(kParameters) + reply_bytes);
      const double bits = 32 * static_cast<double>(steps_) / times_fewer;
      const auto lead = Parse<RoundDecision>(
          absl::StrCat("samples: [", steps_, ",", steps_ * world.other_pace, "]"));
      const auto lag = static_cast<int64_t>((world.delay + link_seconds_) / world.step) + 1;
      steps_ = std::max<int64_t>(
          tuner_.AfterMerge(lead, world.coding * (1 + bits / 0.2)).value_or(8), lag);
    }
    return tuner_.tuning();
  }

  int KeptWithNoSteps() { return tuner_.BeforePush(0, 0); }
  bool active() const { return tuner_.active(); }
  double times_fewer = 0;

 private:
  static Plan MakePlan() {
    auto plan = Parse<Plan>(absl::StrCat(
        "workers {} workers {} owners {} layout { tensors { shape: ", kParameters, " } }"));
    DealChunks(plan);
    return plan;
  }

  Job job_;
  Plan plan_ = MakePlan();
  Tuner tuner_;
  int64_t steps_ = 8;
  double link_seconds_ = 0;
};

TEST(Tuner, FollowsALinkWhoseRateChanges) {
  Rig rig;
  const Tuning ordinary = rig.Run({12e6});
  EXPECT_EQ(ordinary.period(), 5);
  EXPECT_NEAR(rig.times_fewer, 610, 30);
  EXPECT_NEAR(ordinary.bytes_per_second(), 12e6, 2e6);

  const Tuning slow = rig.Run({5e5});
  EXPECT_GT(rig.times_fewer, 850);
  EXPECT_THAT(slow.reason(), testing::HasSubstr("the link is slow"));

  const Tuning fast = rig.Run({1e9});
  EXPECT_EQ(fast.period(), 5);
  EXPECT_GT(fast.density(), 0.5);
  EXPECT_NEAR(rig.Run({12e6}).density(), ordinary.density(), 1e-3);
}

TEST(Tuner, NeitherDelayNorAnotherWorkersLatenessIsTakenForASlowLink) {
  Rig rig;
  const Tuning far = rig.Run({.bytes_per_second = 12e6, .delay = 0.1, .held = 0.5});
  EXPECT_NEAR(far.delay_seconds(), 0.1, 0.002);
  EXPECT_NEAR(rig.times_fewer, 610, 30);
}

TEST(Tuner, ThePeriodFollowsTheCostOfCodingAndAWorkersPace) {
  EXPECT_EQ(Rig().Run({.bytes_per_second = 12e6, .step = 1}).period(), 2);
  EXPECT_EQ(Rig().Run({.bytes_per_second = 12e6, .coding = 0.006}).period(), 20);
  EXPECT_EQ(Rig().Run({.bytes_per_second = 12e6, .coding = 0.006, .other_pace = 4}).period(), 5);
}

TEST(Tuner, TheCostOfMessagesLengthensThePeriodToFiveStepsAtMost) {
  EXPECT_EQ(Rig().Run({.bytes_per_second = 12e6, .step = 0.005, .coding = 1e-4}).period(), 4);
  EXPECT_EQ(Rig().Run({.bytes_per_second = 12e6, .step = 0.001, .coding = 3e-5}).period(), 5);
}

TEST(Tuner, AWorkerThatBringsNothingDoesNotThinAnothersUpdates) {
  EXPECT_NEAR(Rig().Run({.bytes_per_second = 12e6, .other_pace = 0}).density(),
              Rig().Run({12e6}).density(), 1e-3);
}

TEST(Tuner, AWorkerThatIsOutOfStepsKeepsItsDensity) {
  Rig rig;
  const double density = rig.Run({12e6}).density();
  EXPECT_EQ(rig.KeptWithNoSteps(), density * 4096);
}

TEST(Tuner, WhatTheJobGivesIsLeftAlone) {
  EXPECT_FALSE(Rig("sync { losp { min_steps: 8 } }").Run({12e6}).has_period());
  EXPECT_FALSE(Rig("push { top_k {} } pull { qsgd {} }").Run({12e6}).has_density());
  for (const char* fixed : {"bsp {}", "local_sgd {}", "losp { merge_after: 1 }"}) {
    EXPECT_FALSE(Rig(absl::StrCat("sync { ", fixed, " }")).active());
  }
}

}  // namespace
}  // namespace tandem
