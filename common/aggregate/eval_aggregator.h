// Sums the workers' partial evaluations, checks that their replicas agree, and says whether the
// result ends the job. If a share is overdue, it deals the evaluation again among the workers that
// have answered. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "common/aggregate/frame_handler.h"
#include "common/schema/objective.h"
#include "proto/job.pb.h"

namespace tandem {

class EvalAggregator {
 public:
  using OutgoingFrames = FrameHandler::OutgoingFrames;

  // `plan` must outlive it.
  EvalAggregator(const Job& job, const Plan* plan);

  // Drops the partial evaluations that it has, since the plan has changed.
  void Regroup() {
    open_ = {};
    result_is_of_this_generation_ = false;
  }
  // Posts the result once all shares are in, and again for any that comes later. Replicas that
  // differ are an error.
  absl::Status Add(int rank, const EvalPartial& eval_partial, double now, OutgoingFrames& out);
  // Takes an earlier aggregator's result, and posts it if it is news.
  void Adopt(const EvalResult& eval_result, OutgoingFrames& out);
  void Tick(double now, OutgoingFrames& out);

  const std::optional<EvalResult>& eval_result() const { return eval_result_; }

 private:
  struct Evaluation {
    // The first that came, and its sender.
    std::optional<EvalPartial> first;
    int first_rank = 0;
    // By the count of shares, and then by share. Any whole set will do.
    std::map<int, std::map<int, EvalPartial>> partials;
    // Since it was last dealt: who has answered, and when the other shares are overdue.
    std::set<int> answered;
    std::optional<double> deadline;
  };

  absl::Status CheckReplica(int rank, const EvalPartial& eval_partial) const;
  EvalResult Judge(const std::map<int, EvalPartial>& shares) const;
  void DealAgain(OutgoingFrames& out);

  const Plan* plan_;
  Objective objective_;
  std::optional<double> target_;
  std::optional<EvalResult> eval_result_;
  // An earlier generation's result may be of a round that was lost with all who had it, and has
  // since been closed anew. So replicas are not compared with it.
  bool result_is_of_this_generation_ = false;
  Evaluation open_;
};

}  // namespace tandem
