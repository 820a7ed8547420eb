#include "common/aggregate/lease_table.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>
#include <vector>

#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

constexpr double kPaceDecay = 0.98;

}  // namespace

void LeaseTable::Regroup(const Plan& plan) {
  std::map<int, Worker> before = std::exchange(workers_, {});
  for (const int rank : RanksTakingPart(plan)) {
    const uint64_t ticket = plan.workers(rank).ticket();
    workers_[rank] = before[rank].ticket == ticket ? std::move(before[rank]) : Worker{ticket};
  }
}

absl::Status LeaseTable::Receive(int rank, const LeaseRequest& request,
                                 FrameHandler::OutgoingFrames& out) {
  ASSIGN_OR_RETURN(BatchSet held, BatchSet::Parse(request.held()));
  ASSIGN_OR_RETURN(const BatchSet counted, BatchSet::Parse(request.counted()));
  if (std::min({request.number() - 1, request.begin(), request.least(), request.most()}) < 0 ||
      request.end() > kMostCount || !workers_.contains(rank))
    return Invalid("its request for batches is impossible");
  Worker& worker = workers_[rank];
  const int64_t last = worker.request.has_value() ? worker.request->number() : 0;
  if (request.number() < last) return absl::OkStatus();
  if (request.number() > last) {
    counted_ |= counted;
    BatchSet returned = worker.held;
    if (request.finished()) returned |= std::exchange(worker.reserved, {});
    if (!(returned - held - counted_).empty()) {
      const auto ranks = workers_ | std::views::keys;
      Post(out, {ranks.begin(), ranks.end()}).mutable_control()->mutable_lease_grant();
    }
    worker.request = request;
    worker.grant.reset();
    worker.held = std::move(held);
  }
  worker.awaits_answer = true;
  if (!std::ranges::all_of(workers_,
                           [](const auto& each) { return each.second.request.has_value(); }))
    return absl::OkStatus();
  for (auto& [other, each] : workers_) {
    if (std::exchange(each.awaits_answer, false)) Answer(other, each, out);
  }
  return absl::OkStatus();
}

BatchSet LeaseTable::FreeIn(const BatchSet& range) const {
  BatchSet free = range - counted_;
  for (const Worker& worker : workers_ | std::views::values) free -= worker.held | worker.reserved;
  return free;
}

void LeaseTable::Reserve(const BatchSet& range) {
  const BatchSet fresh = range - opened_;
  if (fresh.empty()) return;
  opened_ |= fresh;
  BatchSet free = FreeIn(fresh);
  for (Worker& worker : workers_ | std::views::values) {
    if (worker.request.has_value() && worker.request->finished()) continue;
    const BatchSet one = free.First(1);
    worker.reserved |= one;
    free -= one;
  }
}

// A worker gets half its share of what is free, by speed, so leases shrink towards the range's end
// and all workers reach it together. One whose round trip is long gets up to twice its share.
BatchSet LeaseTable::Choose(const Worker& worker, const LeaseRequest& request,
                            const BatchSet& range) const {
  double paces = 0;
  for (const Worker& each : workers_ | std::views::values)
    paces += each.request.has_value() && each.request->finished() ? 0 : each.pace + 1;
  const BatchSet free = FreeIn(range);
  const double share = static_cast<double>(free.size()) * (worker.pace + 1) / std::max(paces, 1.0);
  const double count = std::clamp(static_cast<double>(request.least()), share / 2, 2 * share);
  const BatchSet reserved = (worker.reserved & range) - counted_;
  return reserved |
         free.First(std::llround(std::min(std::ceil(count), static_cast<double>(request.most()))));
}

void LeaseTable::Answer(int rank, Worker& worker, FrameHandler::OutgoingFrames& out) {
  if (!worker.request.has_value()) return;
  const LeaseRequest& request = *worker.request;
  const BatchSet range(request.begin(), request.end());
  if (!worker.grant.has_value()) {
    Reserve(range);
    worker.grant = Choose(worker, request, range);
    worker.held |= *worker.grant;
    worker.reserved -= range | counted_;
  }
  LeaseGrant& grant = *Post(out, {rank}).mutable_control()->mutable_lease_grant();
  grant.set_number(request.number());
  *grant.mutable_batches() = worker.grant->ToField();
  grant.set_exhausted(FreeIn(range).empty());
}

void LeaseTable::CountRound(const std::map<int, BatchSet>& batches) {
  for (auto& [rank, worker] : workers_) {
    worker.pace *= kPaceDecay;
    const auto found = batches.find(rank);
    if (found == batches.end()) continue;
    worker.pace += static_cast<double>((found->second & worker.held).size());
    counted_ |= found->second;
  }
}

}  // namespace tandem
