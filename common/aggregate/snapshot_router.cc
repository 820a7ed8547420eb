#include "common/aggregate/snapshot_router.h"

#include <algorithm>
#include <utility>

namespace tandem {

void SnapshotRouter::OnHolder(int rank) {
  joiners_.erase(rank);
  holders_.insert(rank);
}

void SnapshotRouter::OnGone(int rank, OutgoingFrames& out) {
  holders_.erase(rank);
  joiners_.erase(rank);
  std::erase_if(joiners_, [&](const auto& entry) {
    if (entry.second.donor != rank) return false;
    Post(out, {entry.first}).mutable_resend();
    return true;
  });
}

void SnapshotRouter::OnRequest(int rank, SnapshotRequest request, OutgoingFrames& out) {
  request.set_joiner(rank);
  Joiner& joiner = joiners_[rank];
  if (joiner.donor.has_value()) {
    *Post(out, {*joiner.donor}).mutable_snapshot_request() = std::move(request);
  } else {
    joiner.request = std::move(request);
  }
}

void SnapshotRouter::OnPiece(int donor, Snapshot piece, OutgoingFrames& out) const {
  const auto joiner = joiners_.find(piece.joiner());
  if (joiner != joiners_.end() && joiner->second.donor == donor)
    *Post(out, {joiner->first}).mutable_snapshot() = std::move(piece);
}

void SnapshotRouter::AssignDonors(absl::FunctionRef<bool(int)> up_to_date, OutgoingFrames& out) {
  for (auto& [rank, joiner] : joiners_) {
    if (joiner.donor.has_value()) continue;
    std::optional<int> donor;
    for (const int holder : holders_) {
      if (up_to_date(holder) && (!donor.has_value() || CountJoiners(holder) < CountJoiners(*donor)))
        donor = holder;
    }
    if (!donor.has_value()) return;
    joiner.donor = donor;
    *Post(out, {*donor}).mutable_snapshot_request() = std::exchange(joiner.request, {});
  }
}

int SnapshotRouter::CountJoiners(int donor) const {
  return static_cast<int>(std::ranges::count_if(
      joiners_, [=](const auto& entry) { return entry.second.donor == donor; }));
}

}  // namespace tandem
