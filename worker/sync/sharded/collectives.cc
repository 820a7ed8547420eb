#include "worker/sync/sharded/collectives.h"

#include "common/base/status.h"

namespace tandem {

void Collectives::Gather(Piece piece) {
  WorkerFrame frame;
  *frame.mutable_gather() = std::move(piece);
  ends_.send(std::move(frame));
}

void Collectives::Scatter(Piece piece) {
  WorkerFrame frame;
  *frame.mutable_scatter() = std::move(piece);
  ends_.send(std::move(frame));
}

void Collectives::Receive(const OwnerFrame& frame) {
  const Piece& piece = frame.has_summed() ? frame.summed() : frame.gathered();
  (frame.has_summed() ? summed_ : gathered_)[{piece.turn(), piece.index()}] = piece;
}

absl::StatusOr<Piece> Collectives::Await(Pieces& pieces, const Piece& name) {
  for (;;) {
    if (auto found = pieces.extract({name.turn(), name.index()})) return std::move(found.mapped());
    awaited_ = name.root();
    const absl::Status status = ends_.wait();
    awaited_.reset();
    RETURN_IF_ERROR(status);
  }
}

absl::StatusOr<std::vector<Note>> Collectives::Share(const Note& note) {
  Piece piece;
  piece.set_turn(NewTurns(1));
  piece.set_index(rank_);
  piece.set_exact(true);
  piece.set_payload(note.SerializeAsCord());
  Gather(piece);
  std::vector<Note> notes(workers_);
  for (int rank = 0; rank < workers_; ++rank) {
    piece.set_index(rank);
    piece.set_root(rank);
    ASSIGN_OR_RETURN(const Piece other, AwaitGathered(piece));
    if (!notes[rank].ParseFromString(std::string(other.payload())))
      return Invalid("a worker's note is damaged");
  }
  return notes;
}

}  // namespace tandem
