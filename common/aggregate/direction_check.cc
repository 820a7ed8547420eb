#include "common/aggregate/direction_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>

#include "kernels/ops/portable.h"

namespace tandem {
namespace {

constexpr int kSketchSize = 64;
using Direction = std::array<double, kSketchSize>;

constexpr double kCosineWeight = 0.08;
constexpr double kOpposing = -0.2;
constexpr double kAgreeing = 0.1;

double Dot(const Direction& a, const Direction& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

std::string Sketch(absl::Span<const float> sums) {
  Direction values{};
  for (size_t lane = 0; lane < sums.size(); ++lane) {
    const bool negated = ops::Uniform(/*seed=*/0, lane % kSketchLanes) < 0.5F;
    values[lane % kSketchSize] += negated ? -sums[lane] : sums[lane];
  }
  const double largest = std::ranges::max(
      values | std::views::transform([](double value) { return std::abs(value); }));
  if (!(largest > 0) || !std::isfinite(Dot(values, values))) return "";
  std::string sketch;
  for (const double value : values) sketch += static_cast<char>(std::lround(127 * value / largest));
  return sketch;
}

void DirectionCheck::Decide(const Plan& plan, const std::map<int, RoundReport>& reports,
                            RoundDecision& decision) {
  std::map<int, Direction> directions;
  Direction sum{};
  for (const auto& [rank, report] : reports) {
    if (report.round() != decision.round() || report.sketch().size() != kSketchSize) continue;
    Direction direction;
    std::ranges::transform(report.sketch(), direction.begin(),
                           [](char byte) { return static_cast<signed char>(byte); });
    const double norm = std::sqrt(Dot(direction, direction));
    if (norm == 0) continue;
    for (int i = 0; i < kSketchSize; ++i) sum[i] += direction[i] /= norm;
    directions[rank] = direction;
  }
  const auto count = static_cast<double>(directions.size());
  if (count < 3) return;
  for (const auto& [rank, direction] : directions) {
    Worker& worker = workers_[rank];
    if (worker.ticket != plan.workers(rank).ticket()) worker = {plan.workers(rank).ticket()};
    const double own = Dot(direction, sum) - 1;
    const double others = Dot(sum, sum) - count - 2 * own;
    worker.with_others += kCosineWeight * (own / (count - 1) - worker.with_others);
    worker.among_others +=
        kCosineWeight * (others / (count - 1) / (count - 2) - worker.among_others);
    if (worker.with_others < kOpposing && worker.among_others > kAgreeing)
      decision.add_harmful(rank);
  }
}

}  // namespace tandem
