#include "common/aggregate/size_limit.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

namespace tandem {
namespace {

constexpr float kLargestSize = 1e30F;
// Sound workers differ by up to about 10, as when one has just started AdamW among others that have
// trained for long.
constexpr float kTolerance = 30;
// The usual size is that quantile of the samples. It is under a half, so that the smaller of two
// equally fast workers' sizes counts, and over a third, so that the smallest of three does not.
constexpr double kQuantile = 0.4;
constexpr double kWeightDecay = 0.9;

}  // namespace

// A norm grows with the steps if they agree, and with their root if they are noise.
float UpdateSize(double norm, int64_t steps) {
  return static_cast<float>(
      std::fmin(norm / std::pow(static_cast<double>(steps), 0.75), kLargestSize));
}

bool IsValidSize(float size) { return size >= 0 && size <= kTolerance * kLargestSize; }

float LargestUsualSize(const RoundDecision& decision) { return decision.size_limit() / kTolerance; }

void SizeLimit::Decide(const Plan& plan, const std::map<int, RoundReport>& reports,
                       RoundDecision& decision) {
  std::erase_if(workers_, [&](const auto& entry) {
    return plan.workers(entry.first.second).ticket() != entry.first.first;
  });
  for (Worker& worker : workers_ | std::views::values) worker.weight *= kWeightDecay;
  for (const auto& [rank, report] : reports) {
    Worker& worker = workers_[{plan.workers(rank).ticket(), rank}];
    if (report.update_size() == 0) continue;
    worker.size = std::min(report.update_size(), kLargestSize);
    worker.weight += static_cast<double>(report.samples());
  }
  const float usual = UsualSize();
  // The limit never falls, since workers that follow schedules of their own decay their rates at
  // different times.
  limit_ = std::max(limit_, kTolerance * usual);
  decision.set_usual_size(usual);
  decision.set_size_limit(limit_);
}

void SizeLimit::Adopt(const RoundDecision& decision) {
  limit_ = std::max(limit_, decision.size_limit());
}

float SizeLimit::UsualSize() const {
  std::vector<Worker> by_size;
  double total = 0;
  for (const Worker& worker : workers_ | std::views::values) {
    if (worker.size > 0) by_size.push_back(worker);
    total += worker.weight;
  }
  std::ranges::sort(by_size, {}, &Worker::size);
  double weight = 0;
  for (const Worker& worker : by_size) {
    weight += worker.weight;
    if (weight >= kQuantile * total) return worker.size;
  }
  return 0;
}

}  // namespace tandem
