#include "common/schema/objective.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

namespace tandem {
namespace {

// The share of all pairs of a positive and a negative example that are in order. Two in one bin
// count as half.
std::optional<double> Auc(const EvalPartial& eval_partial) {
  std::map<int32_t, std::array<double, 2>> bins;
  for (const auto& [bin, count] : eval_partial.negatives())
    bins[bin][0] = static_cast<double>(count);
  for (const auto& [bin, count] : eval_partial.positives())
    bins[bin][1] = static_cast<double>(count);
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

void AddEvalPartial(const EvalPartial& part, EvalPartial& sum) {
  sum.set_examples(sum.examples() + part.examples());
  sum.set_correct(sum.correct() + part.correct());
  sum.set_loss_sum(sum.loss_sum() + part.loss_sum());
  sum.set_recall_sum(sum.recall_sum() + part.recall_sum());
  sum.set_ndcg_sum(sum.ndcg_sum() + part.ndcg_sum());
  sum.set_top(std::max(sum.top(), part.top()));
  for (const auto& [bin, count] : part.negatives()) (*sum.mutable_negatives())[bin] += count;
  for (const auto& [bin, count] : part.positives()) (*sum.mutable_positives())[bin] += count;
}

Metrics Objective::Measure(const EvalPartial& eval_partial) const {
  const auto examples = static_cast<double>(eval_partial.examples());
  Metrics metrics;
  metrics.set_loss(eval_partial.loss_sum() / examples);
  if (eval_partial.top() > 0) {
    metrics.set_recall(eval_partial.recall_sum() / examples);
    metrics.set_ndcg(eval_partial.ndcg_sum() / examples);
    metrics.set_top(eval_partial.top());
  } else if (regression_) {
    metrics.set_rmse(std::sqrt(metrics.loss()));
  } else {
    metrics.set_accuracy(static_cast<double>(eval_partial.correct()) / examples);
  }
  if (tokens_) metrics.set_perplexity(std::exp(std::min(metrics.loss(), 700.0)));
  if (const std::optional<double> auc = Auc(eval_partial)) metrics.set_auc(*auc);
  return metrics;
}

}  // namespace tandem
