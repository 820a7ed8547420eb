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
// A faulty worker's cosine with the others is seldom far below 0, since its own weights soon leave
// theirs. So it is judged against the cosine among the others: as a share of that, and by the gap.
constexpr double kLeastShareOfAgreement = 1.0 / 3;
constexpr double kLeastGap = 0.15;
constexpr double kOpposingStepsBeforeDropping = 32;
// Where few directions matter, as in a linear model that has converged, sound workers oppose each
// other by chance, for as long as their optimizers' momentum lasts. A longer job has more such
// chances, so the opposition must last for half of the job so far, within these numbers of steps.
constexpr double kFewestOpposingSteps = 200;
constexpr double kMostOpposingSteps = 5000;
// A round is one comparison, however many steps it has.
constexpr double kMostStepsOfARound = 16;
constexpr double kCreditOfAnAgreeingStep = 3;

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
  double lowest = count;
  for (const Direction& direction : directions | std::views::values)
    lowest = std::min(lowest, Dot(direction, sum) - 1);
  const double needed = std::clamp(compared_steps_ / 2, kFewestOpposingSteps, kMostOpposingSteps);
  for (const auto& [rank, direction] : directions) {
    Worker& worker = workers_[rank];
    if (worker.ticket != plan.workers(rank).ticket()) worker = {plan.workers(rank).ticket()};
    const double summed = Dot(direction, sum) - 1;
    const double with_others = summed / (count - 1);
    const double among_others = (Dot(sum, sum) - count - 2 * summed) / (count - 1) / (count - 2);
    worker.with_others += kCosineWeight * (with_others - worker.with_others);
    worker.among_others += kCosineWeight * (among_others - worker.among_others);
    const double steps =
        std::min(static_cast<double>(reports.at(rank).samples()) / batch_size_, kMostStepsOfARound);
    compared_steps_ += steps / count;
    const bool opposed = summed <= lowest && with_others < among_others / 2;
    worker.opposing_steps =
        std::max(worker.opposing_steps + (opposed ? steps : -kCreditOfAnAgreeingStep * steps), 0.0);
    if (worker.opposing_steps < kOpposingStepsBeforeDropping ||
        worker.with_others > kLeastShareOfAgreement * worker.among_others ||
        worker.among_others - worker.with_others < kLeastGap)
      continue;
    decision.add_opposing(rank);
    if (worker.opposing_steps >= needed) decision.add_harmful(rank);
  }
}

}  // namespace tandem
