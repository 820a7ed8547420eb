// A worker's side of allgather and reduce-scatter, piece by piece. Its Peer moves the pieces, and
// this keeps those that have come until they are wanted. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"

namespace tandem {

class Collectives {
 public:
  struct Ends {
    // Queues a frame on the stream for pieces.
    std::function<void(WorkerFrame)> send;
    // Waits a moment, and passes what has come by that stream to Receive.
    std::function<absl::Status()> wait;
  };

  Collectives(int rank, int workers, Ends ends)
      : rank_(rank), workers_(workers), ends_(std::move(ends)) {}

  // Returns the first of so many new turns. All workers must ask alike.
  int64_t NewTurns(int64_t count) { return std::exchange(turns_, turns_ + count); }

  // The root of a piece gathers it, and every worker awaits it.
  void Gather(Piece piece);
  absl::StatusOr<Piece> AwaitGathered(const Piece& name) { return Await(gathered_, name); }

  // Every worker scatters each piece, and its root awaits the sum.
  void Scatter(Piece piece);
  bool IsSummed(const Piece& name) const { return summed_.contains({name.turn(), name.index()}); }
  absl::StatusOr<Piece> AwaitSummed(const Piece& name) { return Await(summed_, name); }

  // Returns all the workers' notes, by rank.
  absl::StatusOr<std::vector<Note>> Share(const Note& note);

  void Receive(const OwnerFrame& frame);
  // During a wait: the root of the piece.
  const std::optional<int>& awaited() const { return awaited_; }

 private:
  // By turn and index.
  using Pieces = std::map<std::pair<int64_t, int>, Piece>;

  absl::StatusOr<Piece> Await(Pieces& pieces, const Piece& name);

  int rank_;
  int workers_;
  Ends ends_;
  int64_t turns_ = 0;
  Pieces gathered_;
  Pieces summed_;
  std::optional<int> awaited_;
};

}  // namespace tandem
