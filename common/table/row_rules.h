// What all who handle a job's rows agree on: who owns a key, and how rows travel.
#pragma once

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

// Each owner has one range of the keys' hashes, so on another number of shards it needs the stored
// rows of only a few.
inline int OwnerOfKey(uint64_t key, int owners) {
  return static_cast<int>(absl::Uint128High64(absl::uint128(ops::Mix64(key)) * owners));
}
inline bool RangesOverlap(int64_t a, int64_t of_a, int64_t b, int64_t of_b) {
  return a * of_b < (b + 1) * of_a && b * of_a < (a + 1) * of_b;
}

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

  int width;
  int staleness;
  RowCodec push;
  RowCodec pull;
  // The most rows in one frame, and in one shard's hot set. A relay's frame may have two sets, and
  // for each row a sum and an overflow.
  int most_rows;
  int most_hot;
};

}  // namespace tandem
