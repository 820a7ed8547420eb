// At the controller: finds each joiner a donor, which is a worker that has the model, and passes
// requests and pieces between the two. It keeps no piece. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "absl/functional/function_ref.h"
#include "common/aggregate/frame_handler.h"

namespace tandem {

class SnapshotRouter {
 public:
  using OutgoingFrames = FrameHandler::OutgoingFrames;

  // That worker has an open stream, and the model.
  void OnHolder(int rank);
  // Its stream has ended, with whatever was on its way. Its joiners are told to start anew.
  void OnGone(int rank, OutgoingFrames& out);
  void OnRequest(int rank, SnapshotRequest request, OutgoingFrames& out);
  void OnPiece(int donor, Snapshot piece, OutgoingFrames& out) const;
  // Gives each joiner that has none the least busy donor among those that are `up_to_date`.
  void AssignDonors(absl::FunctionRef<bool(int)> up_to_date, OutgoingFrames& out);

  bool IsDonor(int rank) const { return CountJoiners(rank) > 0; }

 private:
  struct Joiner {
    std::optional<int> donor;
    // Until it has a donor.
    SnapshotRequest request;
  };

  int CountJoiners(int donor) const;

  std::set<int> holders_;
  // By rank.
  std::map<int, Joiner> joiners_;
};

}  // namespace tandem
