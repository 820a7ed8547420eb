// Sums one round's contributions to one chunk. It keeps them encoded until all are in, then adds
// them in the order of their ranks, so the order of arrival cannot change a bit. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "common/codec/codec.h"

namespace tandem {

// The most examples behind one push: the largest batch at the longest period.
inline constexpr int64_t kMostSamples = int64_t{1} << 40;

class Reducer {
 public:
  Reducer(Codec codec, int size, int workers) : codec_(codec), size_(size), updates_(workers) {}

  // Takes `payload`, weighted by `samples`. `kept` is for Codec::Keeping. A repeat from `rank`, or
  // an error, changes nothing.
  absl::Status Add(int rank, int64_t samples, int kept, absl::Cord payload);

  bool Has(int rank) const { return updates_[rank].has_value(); }
  bool Complete() const { return count_ == updates_.size(); }
  // The bytes held for `rank`.
  int64_t HeldBytes(int rank) const;

  // By rank.
  std::vector<int64_t> Samples() const;

  // Adds `scale` times the weighted mean to out[size], sparse updates without expanding them, and
  // starts the next round.
  void AddMeanTo(float* out, float scale = 1);

 private:
  struct Update {
    int64_t samples;
    int kept;
    absl::Cord payload;
  };

  Codec codec_;
  int size_;
  std::vector<std::optional<Update>> updates_;
  size_t count_ = 0;
};

}  // namespace tandem
