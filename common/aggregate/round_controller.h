// The controller of a job's rounds, which runs at the owner of chunk 0. From the workers' reports
// it counts the job's examples, and decides when they evaluate, save and stop, so the coordinator
// is not on that path. Its SyncServer says when a round closes. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "common/aggregate/direction_check.h"
#include "common/aggregate/eval_aggregator.h"
#include "common/aggregate/lease_table.h"
#include "common/aggregate/size_limit.h"
#include "proto/control.pb.h"

namespace tandem {

class RoundController {
 public:
  // `plan` must outlive the controller.
  RoundController(const Job& job, const Plan* plan);

  // Drops the open round's reports and partial evaluations, which workers send again under the new
  // plan.
  void Regroup();

  // A repeat changes nothing, and a malformed report is InvalidArgument. Under a quorum it may be
  // of an earlier round than the open one.
  absl::Status AddReport(int rank, const RoundReport& report);
  // Closes that round. `order` is the coordinator's latest.
  const RoundDecision& Decide(int64_t round, const CheckpointOrder& order);
  // Takes an earlier controller's decision. Returns whether it is news.
  absl::StatusOr<bool> Adopt(const RoundDecision& earlier);

  // The latest, which is kept for a worker whose stream broke.
  const std::optional<RoundDecision>& decision() const { return decision_; }
  int64_t rounds() const { return decision_.has_value() ? decision_->round() + 1 : 0; }
  bool HasReport(int rank) const { return reports_.contains(rank); }
  bool HasAllReports() const { return reports_.size() == workers_; }
  // Whether the open round must wait for every worker, even under a quorum.
  bool awaits_all() const { return decision_.has_value() && decision_->awaits_all(); }

  EvalAggregator& evaluations() { return eval_aggregator_; }
  LeaseTable& leases() { return leases_; }

 private:
  // Sets all that follows from the reports alone, and returns whether they ask for the job's end.
  bool Count(const std::map<int, RoundReport>& reports, RoundDecision& decision);

  const Plan* plan_;
  bool has_quorum_;
  // In examples: where the job ends, and the interval between evaluations. 0 is never.
  int64_t total_examples_;
  int64_t eval_interval_;
  size_t workers_ = 0;
  EvalAggregator eval_aggregator_;
  SizeLimit size_limit_;
  DirectionCheck direction_check_;
  LeaseTable leases_;
  // By rank.
  std::map<int, RoundReport> reports_;
  // The ranks whose latest report in this generation says that they have finished.
  std::set<int> finished_;
  std::optional<RoundDecision> decision_;
  // The last checkpoint that a decision has called.
  uint64_t called_checkpoint_ = 0;
};

}  // namespace tandem
