#include "worker/sync/dense/snapshot_exchange.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "xxhash.h"

namespace tandem {
namespace {

constexpr size_t kOpaquePiece = kLargestChunk * sizeof(float);
// More would fill a longer link, but the donor's pushes queue behind them.
constexpr int kPiecesInFlight = 8;

uint64_t HashOf(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

void SnapshotExchange::Send(WorkerFrame frame) const {
  send_({Channel::kChunks, ControllerOf(rounds_->plan())}, std::move(frame));
}

void SnapshotExchange::DropDonations() {
  donations_.clear();
  UpdateDonationDue();
}

void SnapshotExchange::UpdateDonationDue() {
  rounds_->SetDonationDue(std::ranges::any_of(donations_ | std::views::values, NeedsCopy));
}

void SnapshotExchange::OnRequest(const SnapshotRequest& request) {
  Donation& donation = donations_[request.joiner()];
  if (request.attempt() > donation.request.attempt()) donation = {request};
  if (request.attempt() == donation.request.attempt())
    donation.request.set_end(std::max(donation.request.end(), request.end()));
  SendPieces(donation);
  UpdateDonationDue();
}

absl::StatusOr<SnapshotExchange::Pieces> SnapshotExchange::Copy() const {
  Pieces pieces;
  const std::string_view opaque = state_->opaque().shared;
  for (size_t at = 0; at < opaque.size(); at += kOpaquePiece)
    pieces.emplace_back().set_opaque_state(opaque.substr(at, kOpaquePiece));
  for (int chunk = 0; chunk < rounds_->plan().chunks_size(); ++chunk) {
    Snapshot& piece = pieces.emplace_back();
    piece.set_chunk(chunk);
    *piece.mutable_progress() = rounds_->progress();
    RETURN_IF_ERROR(state_->Pack(piece));
    if (const Reply* reply = replies_->ReplyFor(rounds_->progress().rounds() - 1, chunk))
      *piece.mutable_reply() = *reply;
  }
  if (std::optional<RoundDecision> decision = rounds_->MergedDecision())
    *pieces.back().mutable_decision() = *std::move(decision);
  return pieces;
}

absl::Status SnapshotExchange::Donate() {
  std::shared_ptr<const Pieces> copy = last_copy_.lock();
  if (std::exchange(last_version_, rounds_->version()) != rounds_->version() || copy == nullptr) {
    ASSIGN_OR_RETURN(Pieces pieces, Copy());
    last_copy_ = copy = std::make_shared<const Pieces>(std::move(pieces));
  }
  for (Donation& donation : donations_ | std::views::values) {
    if (NeedsCopy(donation)) donation.pieces = copy;
    SendPieces(donation);
  }
  UpdateDonationDue();
  return absl::OkStatus();
}

void SnapshotExchange::SendPieces(Donation& donation) {
  const SnapshotRequest& request = donation.request;
  while (donation.pieces != nullptr && donation.sent < request.end()) {
    WorkerFrame frame;
    Snapshot& piece = *frame.mutable_snapshot() = (*donation.pieces)[donation.sent];
    piece.set_joiner(request.joiner());
    piece.set_attempt(request.attempt());
    piece.set_piece(donation.sent++);
    piece.set_pieces(static_cast<int>(donation.pieces->size()));
    for (std::string& array : *piece.mutable_arrays()) {
      const int place = donation.hashes_used++;
      if (place < request.hashes_size() && request.hashes(place) == HashOf(array)) array.clear();
    }
    if (donation.sent == piece.pieces()) donation.pieces.reset();
    Send(std::move(frame));
  }
}

absl::Status SnapshotExchange::Ask() {
  ++attempt_;
  taken_ = 0;
  opaque_.clear();
  *replies_ = ResendBuffer();
  SnapshotRequest request;
  for (int chunk = 0; chunk < rounds_->plan().chunks_size(); ++chunk) {
    Snapshot own;
    own.set_chunk(chunk);
    RETURN_IF_ERROR(state_->Pack(own));
    for (const std::string& array : own.arrays()) request.add_hashes(HashOf(array));
  }
  SendRequest(std::move(request));
  return absl::OkStatus();
}

void SnapshotExchange::SendRequest(SnapshotRequest request) {
  request.set_attempt(attempt_);
  request.set_end(taken_ + kPiecesInFlight);
  WorkerFrame frame;
  *frame.mutable_snapshot_request() = std::move(request);
  Send(std::move(frame));
}

absl::StatusOr<bool> SnapshotExchange::Take(const Snapshot& piece) {
  if (rounds_->has_model() || piece.attempt() != attempt_ || piece.piece() != taken_) return false;
  if (piece.opaque_state().empty()) {
    RETURN_IF_ERROR(state_->Unpack(piece));
    if (piece.has_reply()) replies_->OnReply(piece.reply(), std::nullopt);
  } else {
    opaque_ += piece.opaque_state();
  }
  if (++taken_ < piece.pieces()) {
    if (taken_ + kPiecesInFlight <= piece.pieces()) SendRequest({});
    return false;
  }
  state_->opaque() = {.shared = std::exchange(opaque_, "")};
  RETURN_IF_ERROR(rounds_->Join(
      piece.progress(), piece.has_decision() ? std::optional(piece.decision()) : std::nullopt));
  return true;
}

}  // namespace tandem
