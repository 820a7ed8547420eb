// What "better" means for a job: more accurate for classes, a lower RMSE for numbers, and a lower
// loss for tokens.
#pragma once

#include <cmath>
#include <cstdint>

#include "absl/status/status.h"
#include "common/base/status.h"
#include "proto/job.pb.h"
#include "proto/schema.pb.h"
#include "proto/status.pb.h"

namespace tandem {

class Objective {
 public:
  explicit Objective(const Schema& schema)
      : tokens_(schema.kind() == Schema::TOKENS),
        regression_(!tokens_ && schema.label().kind() == Column::NUMBER) {}

  Metrics Measure(int64_t examples, int64_t correct, double loss_sum) const {
    Metrics metrics;
    metrics.set_loss(loss_sum / static_cast<double>(examples));
    if (regression_) {
      metrics.set_rmse(std::sqrt(metrics.loss()));
    } else {
      metrics.set_accuracy(static_cast<double>(correct) / static_cast<double>(examples));
    }
    return metrics;
  }

  bool Reached(const Metrics& metrics, double target) const {
    return metrics.has_loss() && Score(metrics) >= (tokens_ || regression_ ? -target : target);
  }
  bool Better(const Metrics& a, const Metrics& b) const { return Score(a) > Score(b); }

  absl::Status Check(const StopConfig& stop) const {
    if (tokens_ || regression_ || stop.target() <= 1) return absl::OkStatus();
    return Invalid("stop.target is an accuracy here, and must be at most 1, not ", stop.target());
  }

 private:
  double Score(const Metrics& metrics) const {
    if (tokens_) return -metrics.loss();
    return regression_ ? -metrics.rmse() : metrics.accuracy();
  }

  bool tokens_;
  bool regression_;
};

}  // namespace tandem
