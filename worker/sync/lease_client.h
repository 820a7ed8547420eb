// A worker's end of the LeaseTable: the batches that it holds, and its requests for more. It asks
// before it runs out. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "common/aggregate/batch_set.h"
#include "proto/data.pb.h"

namespace tandem {

class LeaseClient {
 public:
  // A pass takes the batches from `begin` to `end`. The next pass, if there is one, ends at
  // `next_end`.
  struct Pass {
    int64_t begin = 0;
    int64_t end = 0;
    int64_t next_end = 0;
  };

  // A lease lasts for twice `max_steps` at most, so that steps go on while the controller is away.
  LeaseClient(int max_steps, std::function<void(const LeaseRequest&)> send);

  void SetPass(Pass pass);
  bool in_use() const { return pass_.has_value(); }
  // Whether a batch of the pass is in hand. If not, whether none is free either.
  bool HasBatch() const { return !(unspent_ & Range()).empty(); }
  bool IsExhausted() const { return !HasBatch() && IsKnownToBeTaken(Range()); }
  // The batch that Take would return.
  std::optional<int64_t> Peek() const;
  // The lowest in hand. It stays this worker's until it is used, or until Finish.
  std::optional<int64_t> Take();
  // Those batches are in this worker's steps, or are to be skipped. They need not be leased.
  void Use(const BatchSet& batches);
  // Holds batches that were taken in an earlier stay in the job.
  void Claim(const BatchSet& batches) { taken_ |= batches; }
  // Gives back all that it has not used.
  void Finish();

  // Those used since the last report.
  const BatchSet& unreported() const { return unreported_; }
  BatchSet TakeUnreported() { return std::exchange(unreported_, {}); }
  // Takes all the batches that are in the global model.
  void SetCounted(BatchSet counted);

  // Tells a new stream's controller what it holds.
  void Resend();
  // A repeat changes nothing.
  absl::Status Receive(const LeaseGrant& grant);

 private:
  BatchSet Range() const {
    return pass_.has_value() ? BatchSet(pass_->begin, pass_->end) : BatchSet();
  }
  bool IsKnownToBeTaken(const BatchSet& range) const {
    return (range - exhausted_ - counted_).empty();
  }
  void Refill();
  void Ask(int64_t begin, int64_t end);

  const int64_t largest_lease_;
  const std::function<void(const LeaseRequest&)> send_;
  std::optional<Pass> pass_;
  bool finished_ = false;

  // A batch moves through these in turn.
  BatchSet unspent_;
  BatchSet taken_;
  BatchSet uncounted_;
  BatchSet counted_;
  // A part of `uncounted_`.
  BatchSet unreported_;
  // The ranges of which nothing is free.
  BatchSet exhausted_;

  // Until it is answered.
  std::optional<LeaseRequest> request_;
  int64_t requests_ = 0;
  // Whether the controller has been told that it has finished.
  bool told_finished_ = false;
  // The batches that it has taken: in all, as of the last request, and while that one travelled.
  int64_t takes_ = 0;
  int64_t takes_at_request_ = 0;
  int64_t takes_in_round_trip_ = 0;
  int64_t last_grant_ = 0;
};

}  // namespace tandem
