#include "server/monitor/history.h"

#include <utility>

namespace tandem {
namespace {

constexpr size_t kMostPoints = 512;
constexpr size_t kMostCurves = 128;

void AddTest(const Metrics& metrics, std::map<std::string, double>& values) {
  if (metrics.has_loss()) values["test/loss"] = metrics.loss();
  if (metrics.has_accuracy()) values["test/accuracy"] = metrics.accuracy();
  if (metrics.has_rmse()) values["test/rmse"] = metrics.rmse();
  if (metrics.has_auc()) values["test/auc"] = metrics.auc();
  if (metrics.has_recall()) values["test/recall"] = metrics.recall();
  if (metrics.has_ndcg()) values["test/ndcg"] = metrics.ndcg();
}

// Each is the mean over the guests that have logged it.
void AddLogged(const JobStatus& job, std::map<std::string, double>& values) {
  std::map<std::string, int> counts;
  for (const WorkerStatus& worker : job.workers()) {
    for (const auto& [name, value] : worker.logged()) {
      if (name == "loss") continue;
      double& mean = values["logged/" + name];
      mean += (value - mean) / ++counts[name];
    }
  }
}

}  // namespace

std::optional<History::Point> History::Add(const JobStatus& job, double time) {
  const std::string tested = job.metrics().SerializeAsString();
  if (job.steps() <= 0 || (job.steps() == step_ && tested == tested_)) return std::nullopt;
  if (job.steps() < std::exchange(step_, job.steps())) {
    for (auto& [name, curve] : curves_)
      std::erase_if(curve, [this](const auto& point) { return point.first >= step_; });
  }
  Point point{time,
              step_,
              {{"speed/examples_per_second", job.examples_per_second()},
               {"speed/wait_fraction", job.wait_fraction()}}};
  if (job.train_loss() != 0) point.values["train/loss"] = job.train_loss();
  if (std::exchange(tested_, tested) != tested) AddTest(job.metrics(), point.values);
  AddLogged(job, point.values);
  for (const auto& [name, value] : point.values) {
    if (curves_.size() < kMostCurves || curves_.contains(name)) Keep(curves_[name], step_, value);
  }
  return point;
}

void History::Keep(Curve& curve, double step, double value) {
  if (curve.size() > 1 && curve.back().first - curve[curve.size() - 2].first < spacing_)
    curve.pop_back();
  curve.emplace_back(step, value);
  if (curve.size() <= kMostPoints) return;
  for (size_t i = 0; 2 * i < curve.size(); ++i) curve[i] = curve[2 * i];
  curve.resize(kMostPoints / 2 + 1);
  spacing_ = (step - curve[0].first) / static_cast<double>(curve.size());
}

}  // namespace tandem
