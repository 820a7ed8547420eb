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
#include "common/checkpoint/checkpoint.h"
#include "common/codec/codec.h"
#include "common/layout/layout.h"
#include "worker/sync/sharded/collectives.h"

namespace tandem {

class FakePieces {
 public:
  FakePieces(Plan plan, int rank, std::function<void(WorkerFrame)> send)
      : plan_(std::move(plan)),
        rank_(rank),
        collectives_(rank, plan_.workers_size(),
                     {std::move(send), [] { return absl::UnavailableError("not yet"); }}) {
    for (int i = 0; i < plan_.chunks_size(); ++i) {
      if (plan_.chunks(i).owner() == rank) own_[i].resize(plan_.chunks(i).size());
    }
  }

  Collectives& collectives() { return collectives_; }
  absl::Span<const float> Model(int chunk) const {
    return own_.contains(chunk) ? absl::MakeConstSpan(own_.at(chunk)) : absl::Span<const float>();
  }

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

  void Apply() {
    ++steps_;
    for (auto& [index, values] : own_) std::ranges::fill(values, steps_);
  }

  uint64_t Hash() const {
    uint64_t hash = 0;
    for (const auto& [index, values] : own_)
      hash += HashParameters(plan_.chunks(index).offset(), values);
    return hash;
  }

  void Save(CheckpointShare& share) const {
    for (const auto& [index, values] : own_)
      std::ranges::copy(values, share.Add("model", std::nullopt, plan_.chunks(index).offset(),
                                          plan_.chunks(index).size()));
  }

  absl::Status Restore(const CheckpointReader& checkpoint) {
    for (auto& [index, values] : own_)
      RETURN_IF_ERROR(checkpoint.Read("model", std::nullopt, plan_.chunks(index).offset(),
                                      absl::MakeSpan(values)));
    return checkpoint.Read("model", std::nullopt, 0, {&steps_, 1});
  }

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
    for (const auto& [index, values] : own_) {
      collectives_.Gather(PieceOf(index, values[0]));
      due_.push_back(index);
    }
    for (int i = 0; i < plan_.chunks_size(); ++i)
      collectives_.Scatter(PieceOf(i, gradient ? std::optional<float>(1 << rank_) : std::nullopt));
  }

  const Plan plan_;
  int rank_;
  Collectives collectives_;
  std::map<int, std::vector<float>> own_;
  float steps_ = 0;
  int64_t round_ = -1;
  int gathered_ = 0;
  std::vector<int> due_;
};

}  // namespace tandem
