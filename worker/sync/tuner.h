// The automatic mode: from a worker's own timings, it picks the period and the density that the job
// has left open. It is told the time. Each worker has its own, and a reply is as sparse as the
// sparsest push. docs/compression.md gives the rules and their reasons.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "common/aggregate/policy.h"
#include "common/codec/codec.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

class Tuner {
 public:
  Tuner(const Job& job, const Plan& plan, int rank);

  // Whether there is anything to choose.
  bool active() const { return policy_.automatic_period || chooses_density(); }

  // Each round, in this order. `steps` were taken since the last push, in `seconds` of computing.
  // Returns the values to keep of each block, or 0 if the job fixes them.
  int BeforePush(int64_t steps, double seconds);
  void OnSent(const Push& push, double now);
  void OnReply(const Reply& reply, double now);
  // `coding_seconds` is what the push and the merge took. Returns the period, unless the job fixes
  // it.
  std::optional<int> AfterMerge(const RoundDecision& decision, double coding_seconds);

  const Tuning& tuning() const { return tuning_; }

 private:
  // The median of the last few values, which one late packet does not move.
  class Recent {
   public:
    double Add(double value);

   private:
    std::deque<double> values_;
  };

  bool chooses_density() const { return push_codec_.adjustable() || pull_codec_.adjustable(); }
  // Of a push and of a reply, or of whichever of them is adjustable.
  double MeanBytes(int kept) const;
  int KeptWithin(double bytes) const;

  int rank_;
  Policy policy_;
  Codec push_codec_;
  Codec pull_codec_;
  int64_t parameters_;
  int fragments_;
  double header_bytes_;
  int fewest_kept_;
  // The last result of BeforePush.
  int kept_ = 0;
  // By rank: recent steps, decayed. Nobody waits, so they are in proportion to speed.
  std::vector<double> paces_;
  // By rank: the rounds since its last report.
  std::vector<int> rounds_missed_;

  // Of the round in flight: when each chunk went, each one's round trip, and the bytes each way.
  std::map<int, double> sent_at_;
  double first_sent_at_ = 0;
  std::vector<double> trips_;
  double last_back_at_ = 0;
  double bytes_up_ = 0;
  double bytes_down_ = 0;

  Recent step_seconds_;
  Recent coding_seconds_;
  Recent passes_seconds_;
  Recent delay_seconds_;
  Recent rate_;
  Tuning tuning_;
};

}  // namespace tandem
