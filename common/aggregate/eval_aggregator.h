// Sums the workers' partial evaluations, checks that their replicas agree, and says whether the
// result ends the job. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "common/schema/objective.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class EvalAggregator {
 public:
  // `plan` must outlive it.
  EvalAggregator(const Job& job, const Plan* plan);

  // Drops the partial evaluations that it has, since the plan has changed.
  void Regroup();
  // Returns the result once every worker's part is in, and again for any part that comes later.
  // Replicas that differ are an error.
  absl::StatusOr<std::optional<EvalResult>> Add(int rank, const EvalPartial& eval_partial);
  // Takes an earlier aggregator's evaluation result. Returns whether it is news.
  bool Adopt(const EvalResult& eval_result);

 private:
  EvalResult Judge(const EvalPartial& any) const;

  const Plan* plan_;
  Objective objective_;
  std::optional<double> target_;
  std::optional<EvalResult> eval_result_;
  // By rank. All are of one round.
  std::map<int, EvalPartial> eval_partials_;
};

}  // namespace tandem
