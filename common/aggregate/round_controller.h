// The controller of a job's rounds, which runs at the owner of chunk 0. From all the workers'
// reports it counts the job's examples, and decides when they evaluate, save and stop, so the
// coordinator is not on that path. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "common/aggregate/eval_aggregator.h"
#include "common/aggregate/frame_handler.h"
#include "proto/control.pb.h"

namespace tandem {

class RoundController {
 public:
  // `plan` must outlive the controller.
  RoundController(const Job& job, const Plan* plan);

  // Drops the open round's reports and partial evaluations, which workers send again under the new
  // plan.
  void Regroup();

  // Takes a worker's message, and adds any answer to `out`. A repeat changes nothing, and a
  // malformed message is InvalidArgument. `order` is the coordinator's latest.
  absl::Status Receive(int rank, const RoundControl& message, const CheckpointOrder& order,
                       FrameHandler::OutgoingFrames& out);

  int64_t rounds() const { return decision_.has_value() ? decision_->round() + 1 : 0; }
  bool HasReport(int rank) const { return reports_.contains(rank); }

 private:
  absl::Status AddReport(int rank, const RoundReport& report);
  RoundDecision Decide(const CheckpointOrder& order);

  const Plan* plan_;
  // In examples: where the job ends, and the interval between evaluations. 0 is never.
  int64_t total_examples_;
  int64_t eval_interval_;
  EvalAggregator eval_aggregator_;
  // By rank. All are of one round.
  std::map<int, RoundReport> reports_;
  // The latest, which is kept for a worker whose stream broke.
  std::optional<RoundDecision> decision_;
  // The last checkpoint that a decision has called.
  uint64_t called_checkpoint_ = 0;
};

}  // namespace tandem
