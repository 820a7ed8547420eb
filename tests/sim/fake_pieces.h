// A sharded model whose every weight is the number of steps applied. So a worker can tell whether
// all the parts that it gathers are of one step, also after a return to a checkpoint.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/codec/codec.h"
#include "worker/sync/parameter_sync.h"
#include "worker/sync/sharded/collectives.h"

namespace tandem {

class FakePieces final : public ParameterSync {
 public:
  // `weights` has room for the whole model, and is zero.
  FakePieces(const SyncContext& context, absl::Span<float> weights)
      : plan_(context.rounds->plan()),
        rank_(context.rounds->rank()),
        weights_(weights),
        collectives_(rank_, plan_.workers_size(),
                     {std::bind_front(context.send, StreamId{Channel::kPieces, rank_}),
                      [] { return absl::UnavailableError("not yet"); }}) {
    StateDict::Positions positions;
    for (const Plan::Chunk& chunk : plan_.chunks()) {
      if (chunk.owner() == rank_) positions[chunk.offset()] = chunk.offset();
    }
    context.state->SetPartition(positions);
    context.state->Add(
        {StateDict::kModel, weights.data(), StateDict::Scope::kPartitioned, /*is_model=*/true});
  }

  absl::Status Restore(const SyncContext& context) {
    if (!context.resume.has_value()) return absl::OkStatus();
    RETURN_IF_ERROR(context.state->Load(*context.resume));
    return context.resume->checkpoint->Read(StateDict::kModel, std::nullopt, 0, {&steps_, 1});
  }

  Channels channels() const override { return {Channel::kPieces}; }
  absl::Status Receive(StreamId /*stream*/, const OwnerFrame& frame) override {
    collectives_.Receive(frame);
    return absl::OkStatus();
  }
  absl::Status Regroup() override {
    return absl::InternalError("a sharded job has changed its plan");
  }
  void Observe(Action /*next*/) override {}
  absl::Status Perform(Action /*action*/) override { return absl::OkStatus(); }
  std::string WaitingFor(Action /*next*/) const override { return ""; }

  // Returns whether that round's pass is over. With no `gradient`, this worker sits it out.
  absl::StatusOr<bool> Pass(int64_t round, bool gradient) {
    if (std::exchange(round_, round) != round) Begin(gradient);
    for (; gathered_ < plan_.chunks_size(); ++gathered_) {
      const absl::StatusOr<Piece> piece =
          collectives_.AwaitGathered(PieceOf(gathered_, std::nullopt));
      if (!piece.ok()) return false;
      if (piece->payload() != PieceOf(gathered_, steps_).payload())
        return absl::InternalError("a part of the model is of another step");
    }
    for (; !due_.empty(); due_.pop_back()) {
      const absl::StatusOr<Piece> sum =
          collectives_.AwaitSummed(PieceOf(due_.back(), std::nullopt));
      if (!sum.ok()) return false;
      const int workers = plan_.workers_size();
      if (sum->count() > workers ||
          (sum->count() == workers &&
           sum->payload() != PieceOf(due_.back(), (1 << workers) - 1).payload()))
        return absl::InternalError("a sum does not hold each gradient once");
    }
    return true;
  }

  void Apply() { std::ranges::fill(weights_, ++steps_); }

 private:
  // Short, so that many jobs can be run.
  Piece PieceOf(int index, std::optional<float> value) const {
    Piece piece;
    piece.set_turn(round_);
    piece.set_index(index);
    piece.set_root(plan_.chunks(index).owner());
    piece.set_lane(plan_.chunks(index).lane());
    piece.set_size(5);
    if (!value.has_value()) return piece;
    std::vector<float> values(piece.size(), *value);
    piece.set_count(1);
    piece.set_payload(Codec::Raw().Pack(absl::MakeSpan(values), 0));
    return piece;
  }

  void Begin(bool gradient) {
    gathered_ = 0;
    for (int i = 0; i < plan_.chunks_size(); ++i) {
      if (plan_.chunks(i).owner() != rank_) continue;
      collectives_.Gather(PieceOf(i, weights_[plan_.chunks(i).offset()]));
      due_.push_back(i);
    }
    for (int i = 0; i < plan_.chunks_size(); ++i)
      collectives_.Scatter(PieceOf(i, gradient ? std::optional<float>(1 << rank_) : std::nullopt));
  }

  const Plan plan_;
  int rank_;
  absl::Span<float> weights_;
  Collectives collectives_;
  float steps_ = 0;
  int64_t round_ = -1;
  int gathered_ = 0;
  std::vector<int> due_;
};

}  // namespace tandem
