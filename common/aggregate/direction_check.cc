#include "common/aggregate/direction_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>

#include "common/aggregate/size_limit.h"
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
constexpr double kLeastAgreement = 0.1;
// A worker whose updates are only unrelated to the others' drops them, but stays in the job.
constexpr double kOpposingCosine = -0.1;
// Once a job has converged, updates that are only weight decay agree fully, and any other looks
// wrong. So none are compared while the usual size is under this share of the largest so far.
constexpr float kLeastShareOfLargestSize = 0.05F;
// About twice the error of one round's cosines, which come from sketches.
constexpr double kCosineError = 0.25;

// Where few directions matter, as in a linear model that has converged, sound workers disagree by
// chance, for as long as their optimizers' momentum lasts. A longer job has more such chances, so a
// disagreement must last for half of the job so far, within these numbers of steps.
constexpr double kFewestDisagreeingSteps = 200;
constexpr double kMostDisagreeingSteps = 5000;
constexpr double kDisagreeingStepsBeforeDropping = 32;
// A round is one comparison, however many steps it has.
constexpr double kMostStepsOfARound = 8;
constexpr double kCreditOfAnAgreeingStep = 3;

// A worker that has never agreed has had only one such chance, so less is needed to set it aside,
// provided that the others agree strongly.
constexpr int kFewestRoundsOfNeverAgreeing = 12;
constexpr double kFewestStepsOfNeverAgreeing = 50;
constexpr double kStrongAgreement = 0.3;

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

bool DirectionCheck::Worker::Disagrees() const {
  return among_others > kLeastAgreement && with_others < kLeastShareOfAgreement * among_others &&
         among_others - with_others > kLeastGap;
}

void DirectionCheck::Worker::AddRound(double own_cosine, double others_cosine, double steps) {
  with_others += kCosineWeight * (own_cosine - with_others);
  among_others += kCosineWeight * (others_cosine - among_others);
  ++rounds;
  const double surplus = own_cosine - others_cosine / 2;
  has_agreed = has_agreed || surplus > (Disagrees() ? kCosineError : 0);
  const double weight = surplus > kCosineError ? -kCreditOfAnAgreeingStep : Disagrees() ? 1 : -1;
  disagreeing_steps = std::max(disagreeing_steps + weight * steps, 0.0);
}

bool DirectionCheck::Worker::MustDropSteps() const {
  return Disagrees() && (!has_agreed || disagreeing_steps >= kDisagreeingStepsBeforeDropping);
}

bool DirectionCheck::Worker::IsHarmful(double steps_of_job) const {
  if (with_others > kOpposingCosine) return false;
  if (!has_agreed && rounds >= kFewestRoundsOfNeverAgreeing &&
      disagreeing_steps >= kFewestStepsOfNeverAgreeing && among_others > kStrongAgreement)
    return true;
  return disagreeing_steps >=
         std::clamp(steps_of_job / 2, kFewestDisagreeingSteps, kMostDisagreeingSteps);
}

void DirectionCheck::Decide(const Plan& plan, const std::map<int, RoundReport>& reports,
                            RoundDecision& decision) {
  if (decision.usual_size() < kLeastShareOfLargestSize * LargestUsualSize(decision)) return;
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
    const double summed = Dot(direction, sum) - 1;
    const double with_others = summed / (count - 1);
    const double among_others = (Dot(sum, sum) - count - 2 * summed) / (count - 1) / (count - 2);
    const double steps =
        std::min(static_cast<double>(reports.at(rank).samples()) / batch_size_, kMostStepsOfARound);
    compared_steps_ += steps / count;
    worker.AddRound(with_others, among_others, steps);
    if (!worker.MustDropSteps()) continue;
    decision.add_opposing(rank);
    if (worker.IsHarmful(compared_steps_)) decision.add_harmful(rank);
  }
}

}  // namespace tandem
