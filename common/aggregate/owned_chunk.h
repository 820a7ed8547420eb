// One chunk at its owner: the round that is open, and the arithmetic that ends it.
//
// It keeps `pull_residual`, the summed updates that the pull codec has not carried yet, and encodes
// that once a round. Where owners hold the model, it adds to `global_weights` exactly what the
// workers will decode. Statistics travel whole, and their mean replaces the last one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/aggregate/outer_rule.h"
#include "common/aggregate/policy.h"
#include "common/aggregate/reducer.h"
#include "common/checkpoint/checkpoint.h"
#include "common/codec/codec.h"
#include "proto/data.pb.h"

namespace tandem {

class OwnedChunk {
 public:
  // What all of a job's chunks go by.
  struct Rules {
    Rules(const Job& job, const Plan& plan);

    Policy policy;
    OuterRule outer;
    int fragments;
    float outer_momentum;
    Codec push_codec;
    Codec pull_codec;
    uint64_t pull_seed;
    uint64_t first_values_seed;
    bool holds_model;
  };

  // How many zeroed floats the constructor needs.
  static int64_t Floats(const Rules& rules, const Plan::Chunk& place);
  // `rules` must outlive it.
  OwnedChunk(const Rules* rules, const Plan& plan, int index, std::shared_ptr<float> memory);

  // Drops the open round's pushes. Those who are still in `plan` send theirs again.
  void Regroup(const Plan& plan);
  // A repeat changes nothing, and neither does a malformed push, which is InvalidArgument. `now` is
  // when it came, in seconds.
  absl::Status Add(int rank, const Push& push, double now);
  // Likewise for a push whose own round has closed. It counts in the next, discounted for its age.
  absl::Status AddLate(int rank, const Push& push, double now);
  // Whether it has a push of that worker and round, for which it has not given a reply yet.
  bool Holds(int rank, int64_t round) const;

  // These three end a round, in this order. Sum may run on another thread, beside any call that
  // neither ends a round nor reads the chunk's values.
  void Close(int64_t round, double now);
  absl::Status Sum();
  const Reply& TakeSum();
  // Takes an earlier owner's reply. Returns whether it is news.
  absl::StatusOr<bool> Adopt(const Reply& reply);

  void Save(CheckpointShare& share) const;
  absl::Status Restore(const CheckpointReader& checkpoint);

  // The last one. It is kept for a worker whose stream broke.
  const std::optional<Reply>& reply() const { return reply_; }
  // How many have closed.
  int64_t rounds() const { return rounds_; }
  const Reducer& reducer() const { return reducer_; }
  const Plan::Chunk& place() const { return place_; }
  absl::Span<const float> global_weights() const { return global_weights_; }

 private:
  struct LatePush {
    int64_t round;
    std::vector<Push::Share> shares;
    double arrived;
    Reducer update;
    // What it is multiplied by, once its round is known.
    float weight = 0;
  };
  // A round between Close and TakeSum.
  struct ClosedRound {
    Reply reply;
    Reducer reducer{0, 0, 0};
    std::vector<LatePush> late;
    absl::Cord payload;
    int annealed = 0;
  };

  void WeighLatePushes();
  void AddOnTimePushes();
  void TakeOuterStep(float rate);
  absl::Cord EncodePullResidual();

  const Rules* rules_;
  int index_;
  Plan::Chunk place_;
  std::shared_ptr<float> memory_;
  absl::Span<float> pull_residual_;
  absl::Span<float> global_weights_;
  // Of the outer optimizer, if it has momentum.
  absl::Span<float> velocity_;

  int workers_ = 0;
  Reducer reducer_;
  std::vector<LatePush> late_;
  ClosedRound closed_;
  int64_t rounds_ = 0;
  // Of the open round: its number, its `kept` and `annealed` as in Push, and by rank when each push
  // came.
  int64_t round_ = 0;
  int kept_ = 0;
  int annealed_ = 0;
  std::vector<double> arrivals_;
  std::optional<Reply> reply_;
};

}  // namespace tandem
