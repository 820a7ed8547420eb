// What all who handle a job's rows agree on: who serves a key, and how rows travel.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "common/codec/codec.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

// The keys' hashes are cut into equal ranges. So where a stored table has another number of them, a
// range needs the rows of only a few.
inline int RangeOfKey(uint64_t key, int ranges) {
  return static_cast<int>(absl::Uint128High64(absl::uint128(ops::Mix64(key)) * ranges));
}
inline bool AreInRange(absl::Span<const uint64_t> keys, int range, int ranges) {
  return std::ranges::all_of(keys, [=](uint64_t key) { return RangeOfKey(key, ranges) == range; });
}
inline bool RangesOverlap(int64_t a, int64_t of_a, int64_t b, int64_t of_b) {
  return a * of_b < (b + 1) * of_a && b * of_a < (a + 1) * of_b;
}

// By range: the index of its primary among the plan's owners.
std::vector<int> PrimaryOwners(const Plan& plan);

inline int RowsIn(const RowList& list) { return list.keys_size() + list.ranks_size(); }

class RowCodec {
 public:
  RowCodec(const CodecConfig& config, int width) : codec_(config), width_(width) {}

  // It overwrites `values`, which must be finite.
  absl::Cord Encode(absl::Span<float> values, uint64_t seed = 0) const;
  // A peer's payload must pass this before it is decoded.
  absl::StatusOr<absl::Cord> Check(absl::Cord payload, int64_t rows) const {
    return codec_.FromPayload(std::move(payload), rows * width_);
  }
  void Decode(absl::Cord payload, int64_t rows, std::vector<float>& values, float scale = 1) const;

 private:
  Codec codec_;
  int width_;
};

struct RowRules {
  RowRules(const Job& job, const Plan& plan);

  // Turns the checked gradients that went by way of a relay into one list for each range that has
  // any of these `keys`.
  std::vector<RowList> SplitRelayed(absl::Span<const uint64_t> keys, absl::Cord gradients,
                                    uint64_t seed) const;

  int width;
  int ranges;
  int staleness;
  RowCodec push;
  RowCodec pull;
  // The most rows in one frame, and in one shard's hot set. A relay's frame may have two sets, and
  // for each row a sum and an overflow.
  int most_rows;
  int most_hot;
};

}  // namespace tandem
