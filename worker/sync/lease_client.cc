#include "worker/sync/lease_client.h"

#include <algorithm>

#include "common/base/status.h"

namespace tandem {
namespace {

// Leases start this small and grow with the batches taken, so that a slow worker holds few.
constexpr int64_t kFirstLease = 2;
constexpr int64_t kLeaseGrowth = 4;
constexpr int64_t kLeastOfLargestLease = 16;

}  // namespace

LeaseClient::LeaseClient(int max_steps, std::function<void(const LeaseRequest&)> send)
    : largest_lease_(std::max(kLeastOfLargestLease, 2 * int64_t{max_steps})),
      send_(std::move(send)) {}

void LeaseClient::SetPass(Pass pass) {
  pass_ = pass;
  Refill();
}

std::optional<int64_t> LeaseClient::Peek() const {
  const BatchSet in_hand = unspent_ & Range();
  return in_hand.empty() ? std::nullopt : std::optional(in_hand.front());
}

std::optional<int64_t> LeaseClient::Take() {
  const BatchSet batch = (unspent_ & Range()).First(1);
  if (batch.empty()) return std::nullopt;
  unspent_ -= batch;
  taken_ |= batch;
  ++takes_;
  Refill();
  return batch.front();
}

void LeaseClient::Use(const BatchSet& batches) {
  unspent_ -= batches;
  taken_ -= batches;
  uncounted_ |= batches;
  unreported_ |= batches;
}

void LeaseClient::Finish() {
  if (std::exchange(finished_, true)) return;
  Refill();
}

void LeaseClient::SetCounted(BatchSet counted) {
  counted_ = std::move(counted);
  uncounted_ -= counted_;
}

void LeaseClient::Refill() {
  if (request_.has_value()) return;
  if (finished_) {
    unspent_ = taken_ = {};
    if (!told_finished_) Ask(0, 0);
    return;
  }
  if (!pass_.has_value()) return;
  const int64_t end = IsKnownToBeTaken(Range()) ? pass_->next_end : pass_->end;
  const BatchSet range(pass_->begin, end);
  if (!IsKnownToBeTaken(range) &&
      (unspent_ & range).size() <= std::max(last_grant_ / 2, takes_in_round_trip_ + 1))
    Ask(pass_->begin, end);
}

void LeaseClient::Ask(int64_t begin, int64_t end) {
  LeaseRequest& request = request_.emplace();
  request.set_number(++requests_);
  *request.mutable_held() = (unspent_ | taken_ | uncounted_).ToField();
  *request.mutable_counted() = counted_.ToField();
  request.set_begin(begin);
  request.set_end(end);
  request.set_least(2 * takes_in_round_trip_ + 1);
  request.set_most(std::clamp(kLeaseGrowth * takes_, kFirstLease, largest_lease_));
  request.set_finished(told_finished_ = finished_);
  takes_at_request_ = takes_;
  send_(request);
}

// A lost worker's batches may have become free meanwhile.
void LeaseClient::Resend() {
  exhausted_ = {};
  if (request_.has_value()) return send_(*request_);
  Refill();
  if (!request_.has_value()) Ask(0, 0);
}

absl::Status LeaseClient::Receive(const LeaseGrant& grant) {
  ASSIGN_OR_RETURN(const BatchSet batches, BatchSet::Parse(grant.batches()));
  if (grant.number() == 0) {
    exhausted_ = {};
  } else if (request_.has_value() && grant.number() == request_->number()) {
    if (grant.exhausted()) exhausted_ |= BatchSet(request_->begin(), request_->end());
    unspent_ |= batches - uncounted_;
    last_grant_ = batches.size();
    takes_in_round_trip_ = takes_ - takes_at_request_;
    request_.reset();
  }
  Refill();
  return absl::OkStatus();
}

}  // namespace tandem
