// What "better" means for a job: more accurate for classes, or a higher AUC where that is measured;
// a higher recall for a ranking; a lower RMSE for numbers; and a lower loss for tokens.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "common/base/status.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "proto/schema.pb.h"
#include "proto/status.pb.h"

namespace tandem {

// Adds the results in `part` to `sum`.
void AddEvalPartial(const EvalPartial& part, EvalPartial& sum);

class Objective {
 public:
  explicit Objective(const Schema& schema)
      : tokens_(schema.kind() == Schema::TOKENS),
        regression_(!tokens_ && !schema.has_clicks() && schema.label().kind() == Column::NUMBER) {}

  Metrics Measure(const EvalPartial& eval_partial) const;

  bool Reached(const Metrics& metrics, double target) const {
    return metrics.has_loss() && Score(metrics) >= (tokens_ || regression_ ? -target : target);
  }
  bool Better(const Metrics& a, const Metrics& b) const { return Score(a) > Score(b); }

  absl::Status Check(const StopConfig& stop) const {
    if (tokens_ || regression_ || stop.target() <= 1) return absl::OkStatus();
    return Invalid(
        "stop.target is an accuracy, an AUC or a recall here, and must be at most 1, not ",
        stop.target());
  }

 private:
  double Score(const Metrics& metrics) const {
    if (tokens_) return -metrics.loss();
    if (regression_) return -metrics.rmse();
    if (metrics.has_recall()) return metrics.recall();
    return metrics.has_auc() ? metrics.auc() : metrics.accuracy();
  }

  bool tokens_;
  bool regression_;
};

}  // namespace tandem
