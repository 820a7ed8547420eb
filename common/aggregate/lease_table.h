// In the RoundController: leases each batch of a job's data to one worker at a time, until a round
// counts it. Only the counted batches are lasting state, which decisions carry. Each worker tells a
// new controller what it holds. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "common/aggregate/batch_set.h"
#include "common/aggregate/frame_handler.h"

namespace tandem {

class LeaseTable {
 public:
  // Frees the leases of the workers that `plan` no longer has.
  void Regroup(const Plan& plan);

  // Adds the grant to `out`. No request is answered until every worker has said what it holds. A
  // repeat gets the same batches, and a malformed request is InvalidArgument.
  absl::Status Receive(int rank, const LeaseRequest& request, FrameHandler::OutgoingFrames& out);

  // Takes a round's batches, by rank.
  void CountRound(const std::map<int, BatchSet>& batches);
  // Takes what an earlier controller had counted.
  void Adopt(const BatchSet& counted) { counted_ |= counted; }
  const BatchSet& counted() const { return counted_; }

 private:
  struct Worker {
    uint64_t ticket = 0;
    // The latest, and its batches once it has been answered.
    std::optional<LeaseRequest> request;
    std::optional<BatchSet> grant;
    bool awaits_answer = false;
    BatchSet held;
    // One batch of each range that another worker has asked for first. Without it, a worker that is
    // slow to start an epoch could find that epoch empty.
    BatchSet reserved;
    // Its counted batches, decayed each round.
    double pace = 0;
  };

  BatchSet FreeIn(const BatchSet& range) const;
  void Reserve(const BatchSet& range);
  BatchSet Choose(const Worker& worker, const LeaseRequest& request, const BatchSet& range) const;
  void Answer(int rank, Worker& worker, FrameHandler::OutgoingFrames& out);

  // By rank.
  std::map<int, Worker> workers_;
  BatchSet counted_;
  // All the ranges that have been asked for.
  BatchSet opened_;
};

}  // namespace tandem
