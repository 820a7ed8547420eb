// The protocol core against scalar models of its rules, under delayed and repeated frames.

#include <cmath>

#include "tests/sim/simulation.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

constexpr int kParameters = 4096 + 50;

// Each worker pulls each weight towards a place of its own, which moves.
float Pull(int rank, int64_t step, int64_t index, float weight) {
  return weight - static_cast<float>((step * 7 + index + rank * 3L) % 5);
}

Job JobOf(const std::string& text) {
  return Parse<Job>("workers: 3 batch_size: 4 optimizer { sgd {} learning_rate: 0.05 } " + text);
}

// LOSP as the paper has it, for one weight: when model w arrives a worker pushes G, the sum of its
// gradients, and goes on from w - gamma * G. The server subtracts lr times the mean push.
double PaperLosp(double w, int64_t index, int workers, int tau, int rounds, double lr,
                 double gamma) {
  std::vector<double> x(workers, w);
  for (int round = 0; round < rounds; ++round) {
    double pushed = 0;
    for (int rank = 0; rank < workers; ++rank) {
      double sum = 0;
      for (int k = 0; k < tau; ++k) {
        const double g = Pull(rank, round * tau + k, index, static_cast<float>(x[rank]));
        x[rank] -= lr * g;
        sum += g;
      }
      x[rank] = w - gamma * sum;
      pushed += sum;
    }
    w -= lr * pushed / workers;
  }
  return w;
}

TEST(Protocol, LospWithSgdIsThePapersRuleAndOspIsItWithNoCompensation) {
  for (const auto& [policy, compensation] :
       {std::pair{"losp { compensation: 1.5", 1.5}, {"losp {", 0.5}, {"osp {", 0.0}}) {
    Simulation job(JobOf(absl::StrCat("push { raw {} } pull { raw {} } stop { steps: 20 } sync { ",
                                      policy, " min_steps: 4 max_steps: 4 merge_after: 4 } }")),
                   kParameters, 2, Pull, 1);
    ASSERT_OK(job.Run());
    const std::vector<float> first = job.FirstValues();
    const std::vector<float> last = job.GlobalWeights(0);
    for (int i = 0; i < kParameters; ++i) {
      ASSERT_NEAR(last[i], PaperLosp(first[i], i, 3, 4, 5, 0.05, 0.05 * compensation), 2e-6);
    }
  }
}

TEST(Protocol, LocalSgdAveragesTheModels) {
  Simulation job(
      JobOf("push { raw {} } pull { raw {} } stop { steps: 12 } sync { local_sgd { period: 4 } }"),
      kParameters, 2, Pull, 1);
  ASSERT_OK(job.Run());
  std::vector<float> expected = job.FirstValues();
  for (int i = 0; i < kParameters; ++i) {
    for (int round = 0; round < 3; ++round) {
      float sum = 0;
      for (int rank = 0; rank < 3; ++rank) {
        float x = expected[i];
        for (int k = 0; k < 4; ++k) x -= 0.05F * Pull(rank, round * 4 + k, i, x);
        sum += x;
      }
      expected[i] = sum / 3;
    }
  }
  EXPECT_THAT(job.GlobalWeights(2), testing::Pointwise(testing::FloatNear(2e-6), expected));
}

// Only the first steps have a gradient. Feedback in both directions must then deliver all of it.
TEST(Protocol, CompressionDelaysAnUpdateButLosesNoneOfIt) {
  const auto early = [](int rank, int64_t step, int64_t index, float /*weight*/) {
    return step < 2 ? static_cast<float>(index % 11 + rank) : 0.0F;
  };
  for (const char* sync :
       {"bsp {}", "local_sgd { period: 1 }", "losp { min_steps: 1 merge_after: 1 }"}) {
    for (const std::string codec : {"top_k { density: 0.2 }", "qsgd { bits: 2 }", "half {}"}) {
      Simulation job(JobOf(absl::StrCat("stop { steps: 120 } sync { ", sync, " } push { ", codec,
                                        " } pull { ", codec, " }")),
                     300, 1, early, 1);
      ASSERT_OK(job.Run());
      std::vector<float> expected = job.FirstValues();
      for (int i = 0; i < 300; ++i) expected[i] -= 0.1F * static_cast<float>(i % 11 + 1);
      EXPECT_THAT(job.GlobalWeights(0), testing::Pointwise(testing::FloatNear(1e-4), expected))
          << sync << codec;
    }
  }
}

// Every step has a gradient, and so few values travel that most of it is still held back at the
// end.
TEST(Protocol, ClosingRoundsDeliverWhatTheCodecsHaveHeldBack) {
  const auto steady = [](int rank, int64_t /*step*/, int64_t index, float /*weight*/) {
    return static_cast<float>(index % 11 + rank);
  };
  for (const char* sync :
       {"bsp {}", "local_sgd { period: 2 }", "losp { min_steps: 2 merge_after: 1 }",
        "osp { min_steps: 4 merge_after: 1 fragments: 2 }"}) {
    Simulation job(
        JobOf(absl::StrCat("stop { steps: 12 } sync { ", sync,
                           " } push { top_k { density: 0.01 } } pull { top_k { density: 0.01 } }")),
        9000, 1, steady, 1);
    ASSERT_OK(job.Run());
    std::vector<float> expected = job.FirstValues();
    for (int i = 0; i < 9000; ++i) expected[i] -= 12 * 0.05F * static_cast<float>(i % 11 + 1);
    // The values move by up to 6.6, and 8 bits each way leave 1% of that.
    EXPECT_THAT(job.GlobalWeights(0), testing::Pointwise(testing::FloatNear(0.07), expected))
        << sync;
  }
}

TEST(Protocol, ReplicasAgreeBitForBitUnderAnySchedule) {
  const char* policies[] = {"bsp {}", "local_sgd { period: 3 }", "osp { min_steps: 2 }",
                            "losp { min_steps: 1 max_steps: 5 }"};
  const char* codecs[] = {"raw {}", "half { format: BF16 }", "qsgd {}", "top_k {}"};
  for (int seed = 0; seed < 64; ++seed) {
    SCOPED_TRACE(seed);
    const int workers = 1 + seed % 5;
    Simulation job(JobOf(absl::StrCat("stop { steps: 23 } eval { every_steps: 10 } workers: ",
                                      workers, " sync { ", policies[seed % 4], " } push { ",
                                      codecs[seed / 4 % 4], " } pull { ", codecs[seed / 16], " }")),
                   kParameters, 1 + seed % 3, Pull, seed, {1 + seed % 7});
    ASSERT_OK(job.Run());
    int64_t steps = 0;
    for (int rank = 0; rank < workers; ++rank) {
      EXPECT_TRUE(job.GlobalWeights(rank) == job.GlobalWeights(0));
      steps += job.worker(rank).step_scheduler().steps();
    }
    EXPECT_TRUE(seed % 4 == 0 || job.GlobalWeightsAtOwners() == job.GlobalWeights(0));
    EXPECT_GE(job.worker(0).progress().examples(), 23 * workers * 4);
    EXPECT_LE(steps, 24 * workers);
  }
}

// With a gradient that does not depend on the weights, any schedule must deliver the same sum.
TEST(Protocol, FragmentsDeliverEveryStepToEveryChunk) {
  constexpr int kValues = 5 * 4096 + 9;
  const auto steady = [](int rank, int64_t step, int64_t index, float /*weight*/) {
    return static_cast<float>((index + step + rank) % 3);
  };
  for (const int fragments : {2, 3, 99}) {
    Simulation job(JobOf(absl::StrCat(
                       "push { raw {} } pull { raw {} } stop { steps: 21 } eval { every_steps: 4 } "
                       "sync { losp { min_steps: 4 merge_after: 1 fragments: ",
                       fragments, " } }")),
                   kValues, 2, steady, fragments);
    ASSERT_OK(job.Run());
    std::vector<float> expected = job.FirstValues();
    for (float& value : expected) value -= 21 * 0.05F;
    EXPECT_THAT(job.GlobalWeights(1), testing::Pointwise(testing::FloatNear(1e-5), expected))
        << fragments;
    EXPECT_LE(ChunksOfRound(job.worker(0).plan(), 0).size(), (6 + fragments - 1) / fragments);
  }
}

TEST(Protocol, ReplicasAgreeWhileDensitiesAndFragmentsVary) {
  for (int seed = 0; seed < 24; ++seed) {
    Simulation job(JobOf(absl::StrCat(
                       "stop { steps: 30 } eval { every_steps: 7 } sync { outer { momentum: ",
                       seed % 2 * 0.5, " } losp { max_steps: 5 fragments: ", 1 + seed % 3, " } }")),
                   3 * 4096 + 50, 1 + seed % 4, Pull, seed, {1 + seed % 7});
    ASSERT_OK(job.Run()) << seed;
    EXPECT_TRUE(job.GlobalWeightsAtOwners() == job.GlobalWeights(2)) << seed;
    EXPECT_GE(job.worker(0).progress().examples(), 30 * 3 * 4);
  }
}

TEST(Protocol, AFixedMergeRepeatsUnderAnyScheduleAndShards) {
  const Job config = JobOf("stop { steps: 30 } sync { losp { min_steps: 4 merge_after: 1 } }");
  Simulation first(config, kParameters, 1, Pull, 1);
  Simulation second(config, kParameters, 2, Pull, 2, {5, 1, 2});
  ASSERT_OK(first.Run());
  ASSERT_OK(second.Run());
  EXPECT_TRUE(first.GlobalWeights(0) == second.GlobalWeights(0));
}

TEST(Protocol, AFastWorkerTakesMoreStepsAndTheJobEndsOnItsCount) {
  Simulation job(JobOf("workers: 2 stop { steps: 1000 }"), 10, 1, Pull, 1, {4, 1});
  ASSERT_OK(job.Run());
  EXPECT_GT(job.worker(0).step_scheduler().steps(), 3 * job.worker(1).step_scheduler().steps());
  EXPECT_EQ(job.worker(0).progress().examples(), 2 * 1000 * 4);
}

TEST(Protocol, ANanReachesNoOne) {
  for (const char* sync : {"bsp {}", "losp { min_steps: 3 merge_after: 0 }"}) {
    const auto poisoned = [](int rank, int64_t step, int64_t index, float weight) {
      return rank == 1 && step == 5 && index == 4100 ? NAN : weight;
    };
    Simulation job(JobOf(absl::StrCat("stop { steps: 20 } sync { ", sync, " }")), kParameters, 2,
                   poisoned, 1);
    EXPECT_ERROR(job.Run(), "NaN or infinite at step 6");
    for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(std::isfinite(job.GlobalWeights(rank)[4100]));
  }
}

// A gradient that depends on no weight. In steps from `first` to `end` it is 1000 times as large
// for workers from `first_rank` on.
Simulation::Gradient WithOutliers(int first_rank, int64_t first, int64_t end) {
  return [=](int rank, int64_t step, int64_t index, float /*weight*/) {
    const bool large = rank >= first_rank && step >= first && step < end;
    return static_cast<float>((1 + index % 3) * (large ? 1000 : 1));
  };
}

// Expects the model to have moved by that many steps of the ordinary gradient of WithOutliers.
void ExpectMovedBy(Simulation& job, float steps, float tolerance) {
  std::vector<float> expected = job.FirstValues();
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] -= steps * 0.05F * static_cast<float>(1 + i % 3);
  EXPECT_THAT(job.GlobalWeights(0), testing::Pointwise(testing::FloatNear(tolerance), expected));
}

TEST(Protocol, AnOutlierIsScaledDownToTheUsualSizeInTheFirstRoundOrALaterOne) {
  for (const char* sync : {"local_sgd { period: 4 }", "losp { min_steps: 4 merge_after: 1 }"}) {
    for (const auto& [codec, tolerance] : {std::pair{"raw {}", 1e-4F}, {"top_k {}", 0.05F}}) {
      for (const int first : {0, 8}) {
        SCOPED_TRACE(absl::StrCat(sync, codec, first));
        Simulation job(JobOf(absl::StrCat("stop { steps: 20 } sync { ", sync, " } push { ", codec,
                                          " } pull { ", codec, " }")),
                       kParameters, 2, WithOutliers(2, first, first + 8), first);
        ASSERT_OK(job.Run());
        ExpectMovedBy(job, 20, tolerance);
        EXPECT_EQ(job.worker(1).clipped_updates(), 0);
        EXPECT_EQ(job.worker(2).clipped_updates(), 2);
      }
    }
  }
}

TEST(Protocol, LargeUpdatesPassWholeIfMostWorkersHaveThemOrTheJobAllowsThem) {
  const std::string text =
      "push { raw {} } pull { raw {} } stop { steps: 12 } sync { local_sgd { period: 4 } ";
  Simulation most(JobOf(text + "}"), kParameters, 2, WithOutliers(1, 4, 8), 1);
  ASSERT_OK(most.Run());
  ExpectMovedBy(most, 8 + 4 * 2001 / 3.0F, 1e-3);

  Simulation allowed(JobOf(text + "screen_updates: false }"), kParameters, 2, WithOutliers(2, 4, 8),
                     1);
  ASSERT_OK(allowed.Run());
  ExpectMovedBy(allowed, 8 + 4 * 1002 / 3.0F, 1e-3);
}

TEST(Protocol, AWorkerWhoseUpdatesKeepBeingClippedFails) {
  Simulation job(JobOf("stop { steps: 400 } sync { losp { min_steps: 4 merge_after: 1 } }"),
                 kParameters, 2, WithOutliers(2, 0, 400), 1);
  EXPECT_ERROR(job.Run(), "its updates are 1000 times as large");
  EXPECT_EQ(job.worker(2).clipped_updates(), 10);
}

TEST(Protocol, UpdatesThatAreTenTimesTooLargeAreClippedOnlyAfterAnOutlier) {
  const auto after = [](float first_factor) {
    return [=](int rank, int64_t step, int64_t index, float /*weight*/) {
      return static_cast<float>(1 + index % 3) * (rank < 2 ? 1 : step < 4 ? first_factor : 10);
    };
  };
  const Job text = JobOf("stop { steps: 100 } sync { local_sgd { period: 4 } }");
  EXPECT_ERROR(Simulation(text, kParameters, 2, after(1000), 1).Run(), "10 times as large");
  Simulation steady(text, kParameters, 2, after(10), 1);
  ASSERT_OK(steady.Run());
  EXPECT_EQ(steady.worker(2).clipped_updates(), 0);
}

TEST(Protocol, AWorkerRefusesAFrameThatBreaksTheProtocol) {
  Simulation job(JobOf("stop { steps: 1 }"), kParameters, 2, Pull, 1);
  for (const char* text : {"", "reply { chunk: 1 }", "reply { chunk: 9 }", "snapshot { chunk: -1 }",
                           "control { report {} }"})
    EXPECT_FALSE(job.Inject(0, Parse<OwnerFrame>(text)).ok()) << text;
  while (job.worker(0).Next() != Action::kAwaitReply)
    ASSERT_OK(job.Inject(0, Parse<OwnerFrame>("control { eval_result {} }")));
  EXPECT_ERROR(job.Inject(0, Parse<OwnerFrame>("control { decision {} }")),
               "each worker's samples");
  EXPECT_ERROR(
      job.Inject(0, Parse<OwnerFrame>("control { decision { samples: 4 size_limit: nan } }")),
      "sizes are impossible");
  ASSERT_OK(
      job.Inject(0, Parse<OwnerFrame>("control { decision { samples: 4 size_limit: 1e9 } }")));
  EXPECT_ERROR(job.Inject(0, Parse<OwnerFrame>("reply { payload: 'x' }")), "1 bytes where");
}

}  // namespace
}  // namespace tandem
