// Sums one round's contributions to one chunk. It keeps them encoded until all are in, then adds
// them in the order of their ranks, so the order of arrival cannot change a bit. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "common/codec/codec.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

// The most examples behind one push: the largest batch at the longest period.
inline constexpr int64_t kMostSamples = int64_t{1} << 40;
// The most rounds or examples in a job.
inline constexpr int64_t kMostCount = int64_t{1} << 60;

// The codec of that push's payload, where the job's is `codec`.
inline Codec CodecOf(const Push& push, const Codec& codec, const Plan::Chunk& chunk) {
  return codec.For(chunk.statistics() || push.raw()).Keeping(push.kept());
}

// The workers behind a push that has come from `rank`.
std::vector<Push::Share> SharesOf(int rank, const Push& push);

// A sum is as sparse as its sparsest push, and is a closing one if any push is. See Push.kept.
inline int JoinKept(int a, int b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

// Whether the values hold no NaN, and are small enough to encode.
bool AreFinite(absl::Span<const float> values);
// An error unless they do.
absl::Status CheckSum(absl::Span<const float> sum, int64_t round);

class Reducer {
 public:
  // `awaited` of the `ranks` will contribute.
  Reducer(int size, int ranks, int awaited) : size_(size), awaited_(awaited), updates_(ranks) {}

  // Takes `payload`, weighted by `samples`. A repeat from `rank`, or an error, changes nothing.
  // `divisor` and `coherence` are as in Push.
  absl::Status Add(int rank, int64_t samples, const Codec& codec, absl::Cord payload,
                   int64_t divisor = 0, float coherence = 1);
  // Says that the update of `sender` is also that of `rank`, who had `samples` of its samples.
  void Share(int sender, int rank, int64_t samples);
  // Drops all that it has taken.
  void Clear();

  bool Has(int rank) const { return updates_[rank].has_value(); }
  bool Complete() const { return count_ == awaited_; }
  bool Empty() const { return count_ == 0; }
  // The bytes held for `rank`.
  int64_t HeldBytes(int rank) const;

  // By rank.
  std::vector<int64_t> Samples() const;

  // Adds `scale` times the weighted mean to out[size], sparse updates without expanding them, and
  // starts the next round.
  void AddMeanTo(float* out, float scale = 1);
  // Likewise for uncompressed updates, rounding only once, so that equal values have that mean.
  void AddExactMeanTo(float* out);
  // Likewise the weighted sum, divided by `divisor`.
  void AddSumTo(float* out, double divisor, float scale = 1);

  struct Sum {
    std::vector<float> values;
    // Their sum of squares, over what it would be if the workers' updates were at right angles.
    // That is the number of workers if all have sent the same, and is taken to be at least 1.
    double coherence;
  };
  // The weighted sum divided by `divisor`, or with 0 the weighted mean. It starts the next round.
  Sum TakeSum(double divisor = 0);

 private:
  struct Update {
    // Its weight, and this rank's own part of the samples. Only a relay's update has others' too.
    int64_t weight;
    int64_t samples;
    Codec codec;
    absl::Cord payload;
    float coherence = 1;
  };

  double TotalSamples() const;

  int size_;
  int awaited_;
  std::vector<std::optional<Update>> updates_;
  int count_ = 0;
};

}  // namespace tandem
