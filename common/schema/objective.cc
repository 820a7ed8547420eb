#include "common/schema/objective.h"

#include <array>
#include <cmath>
#include <map>
#include <optional>

namespace tandem {
namespace {

// The share of all pairs of a positive and a negative example that are in order. Two in one bin
// count as half.
std::optional<double> Auc(const Tally& tally) {
  std::map<int32_t, std::array<double, 2>> bins;
  for (const auto& [bin, count] : tally.negatives()) bins[bin][0] = static_cast<double>(count);
  for (const auto& [bin, count] : tally.positives()) bins[bin][1] = static_cast<double>(count);
  double negatives = 0;
  double positives = 0;
  double in_order = 0;
  for (const auto& [bin, counts] : bins) {
    in_order += counts[1] * (negatives + counts[0] / 2);
    negatives += counts[0];
    positives += counts[1];
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return in_order / (negatives * positives);
}

}  // namespace

void AddTally(const Tally& part, Tally& sum) {
  sum.set_examples(sum.examples() + part.examples());
  sum.set_correct(sum.correct() + part.correct());
  sum.set_loss_sum(sum.loss_sum() + part.loss_sum());
  for (const auto& [bin, count] : part.negatives()) (*sum.mutable_negatives())[bin] += count;
  for (const auto& [bin, count] : part.positives()) (*sum.mutable_positives())[bin] += count;
}

Metrics Objective::Measure(const Tally& tally) const {
  const auto examples = static_cast<double>(tally.examples());
  Metrics metrics;
  metrics.set_loss(tally.loss_sum() / examples);
  if (regression_) {
    metrics.set_rmse(std::sqrt(metrics.loss()));
  } else {
    metrics.set_accuracy(static_cast<double>(tally.correct()) / examples);
  }
  if (const std::optional<double> auc = Auc(tally)) metrics.set_auc(*auc);
  return metrics;
}

}  // namespace tandem
