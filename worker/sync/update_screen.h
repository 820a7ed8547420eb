// A worker's end of the job's SizeLimit and DirectionCheck. A worker clips its own update, so
// owners, relays and hops need no rule for that. Not thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/data.pb.h"

namespace tandem {

class UpdateScreen {
 public:
  // Whether an update of that UpdateSize is over the limit of the `last` decision, and so must wait
  // for its own round's.
  bool Holds(float size, const RoundDecision& last);
  // What the update that has waited is to be multiplied by: below 1 if it is clipped. An error
  // means that this worker is to be set aside.
  absl::StatusOr<float> Release(const RoundDecision& decision);
  // Likewise an error if that decision names this worker.
  static absl::Status CheckDirection(const RoundDecision& decision, int rank);

  int64_t clipped_updates() const { return clipped_updates_; }
  bool has_clipped_lately() const { return net_clips_ > 0; }

 private:
  float LimitIn(const RoundDecision& decision) const;

  float size_ = 0;
  int64_t clipped_updates_ = 0;
  // Each clipped update raises this, and each other update lowers it.
  int net_clips_ = 0;
};

}  // namespace tandem
