// Decides when a job evaluates and when it ends, from the rounds of chunk 0 and the workers'
// tallies. It runs at that chunk's owner, so the coordinator is not on the path. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/schema/objective.h"
#include "proto/data.pb.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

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

class Referee {
 public:
  // `plan` must outlive it. It starts by awaiting the tallies that open a job.
  Referee(const Job& job, const Plan* plan);

  // Awaits tallies for the model after `rounds` rounds. With `last`, the verdict is to stop.
  void Await(int64_t rounds, bool last);
  bool Awaits(int rank) const { return open_ && !tallies_[rank].has_value(); }

  // Returns the verdict once all tallies are in. Replicas that differ are an error.
  absl::StatusOr<std::optional<Verdict>> Add(int rank, const Tally& tally);

 private:
  const Plan* plan_;
  Objective objective_;
  std::optional<double> target_;
  bool open_ = true;
  int64_t rounds_ = 0;
  bool last_ = false;
  std::vector<std::optional<Tally>> tallies_;
};

}  // namespace tandem
