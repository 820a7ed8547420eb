// Decides when a job evaluates and when it ends, from its count of examples and the workers'
// partial evaluations. It runs at the owner of chunk 0, so the coordinator is not on the path. Not
// thread-safe.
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

// Whether the job's codecs hold anything back.
bool HasResiduals(const Job& job, const Plan& plan);
// Whether its last step is followed by a closing round for each fragment. Those deliver the
// residuals, and what guests have changed since their last step.
bool HasClosingRounds(const Job& job, const Plan& plan);

// The counts of examples at which a job pauses. Every owner applies the same rule to its chunks.
class Milestones {
 public:
  Milestones(const Job& job, const Plan& plan);

  bool Ends(int64_t examples) const { return total_ > 0 && examples >= total_; }
  // Whether a round that took the job from `before` to `after` examples is to be evaluated.
  bool Evaluates(int64_t before, int64_t after) const {
    return interval_ > 0 && before / interval_ != after / interval_;
  }

 private:
  int64_t total_;
  int64_t interval_;
};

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
  bool sharded_;
  bool identical_;
  Objective objective_;
  std::optional<double> target_;
  std::optional<EvalResult> eval_result_;
  // By rank. All are of one round.
  std::map<int, EvalPartial> eval_partials_;
};

}  // namespace tandem
