#include "server/monitor/history.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

JobStatus At(int step) {
  JobStatus job;
  job.set_steps(step);
  job.set_train_loss(1.0 / step);
  job.mutable_metrics()->set_accuracy(step < 5000 ? 0.5 : 0.75);
  return job;
}

TEST(History, ALongJobKeepsItsWholeCurveInFewPoints) {
  History history;
  for (int step = 1; step <= 10000; ++step) history.Add(At(step), step);
  EXPECT_FALSE(history.Add(At(10000), 0).has_value());
  const History::Curve& loss = history.curves().at("train/loss");
  EXPECT_LE(loss.size(), 512);
  EXPECT_EQ(loss.front(), std::pair(1.0, 1.0));
  EXPECT_EQ(loss.back(), std::pair(10000.0, 1e-4));
  for (size_t i = 1; i < loss.size(); ++i) EXPECT_LT(loss[i].first - loss[i - 1].first, 80);
  EXPECT_EQ(history.curves().at("test/accuracy"), (History::Curve{{1, 0.5}, {5000, 0.75}}));
}

TEST(History, AJobThatGoesBackToACheckpointLosesTheLaterPoints) {
  History history;
  for (const int step : {10, 20, 30, 15}) history.Add(At(step), 0);
  EXPECT_EQ(history.curves().at("train/loss"), (History::Curve{{10, 0.1}, {15, 1.0 / 15}}));
}

}  // namespace
}  // namespace tandem
