// How a round's updates are combined: the rate at which an owner adds their mean, and how fast what
// a codec has held back is forgotten. docs/compression.md gives the rule and its reasons.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "common/codec/codec.h"
#include "proto/job.pb.h"

namespace tandem {

class OuterRule {
 public:
  // The plain mean, with every residual kept whole.
  OuterRule() = default;
  OuterRule(const Job& job, const Layout& layout);

  // Whether the rate follows the round, and so needs its coherence.
  bool adaptive() const { return adaptive_; }

  // What a worker's residual is multiplied by before a push in that codec.
  float PushDecay(const Codec& codec) const;
  // Likewise an owner's or a hop's, before it encodes a sum.
  float SumDecay(const Codec& codec) const;

  // The multiplier of the mean of pushes in that codec. `samples` are by rank, and `annealed` is as
  // in Push. `coherence` is as in Reducer::Sum.
  float Rate(const Codec& codec, absl::Span<const int64_t> samples, int annealed,
             double coherence) const;
  // That of a late push, and of a closing round.
  float plain_rate() const { return plain_rate_; }
  // What an owner's residual is multiplied by before a closing round. That takes the rate out of it
  // again, since no worker is left to correct an overshoot. `codec` is the job's for pushes.
  float ClosingDecay(const Codec& codec, absl::Span<const int64_t> samples, int annealed) const;

 private:
  bool adaptive_ = false;
  float plain_rate_ = 1;
  float plain_decay_ = 1;
};

// Push.annealed, for a learning rate that is `share` of its peak so far.
int AnnealedPercent(double share);

}  // namespace tandem
