#include "worker/sync/update_screen.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace tandem {
namespace {

constexpr int kMostNetClips = 10;
// A far too high rate inflates AdamW's second moment, so its later updates may be under the job's
// limit and still spoil the model. A worker that has been clipped lately is therefore held to this
// multiple of the usual size.
constexpr float kToleranceAfterClipping = 3;
constexpr char kWayOut[] = "or if that is meant, set sync.screen_updates to false";

}  // namespace

float UpdateScreen::LimitIn(const RoundDecision& decision) const {
  return has_clipped_lately() ? kToleranceAfterClipping * decision.usual_size()
                              : decision.size_limit();
}

bool UpdateScreen::Holds(float size, const RoundDecision& last) {
  size_ = size;
  if (size > LimitIn(last)) return true;
  if (size > 0) net_clips_ = std::max(net_clips_ - 1, 0);
  return false;
}

// A usual size of 0 means that no update has been measured yet, as when this one's report came
// late.
absl::StatusOr<float> UpdateScreen::Release(const RoundDecision& decision) {
  if (size_ <= LimitIn(decision) || decision.usual_size() == 0) return 1;
  const float scale = decision.usual_size() / size_;
  ++clipped_updates_;
  if (++net_clips_ < kMostNetClips) return scale;
  return absl::OutOfRangeError(absl::StrFormat(
      "its updates are %.0f times as large as the other workers'; check its learning rate and its "
      "data, %s",
      1 / scale, kWayOut));
}

absl::Status UpdateScreen::CheckDirection(const RoundDecision& decision, int rank) {
  if (std::ranges::count(decision.harmful(), rank) == 0) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrFormat(
      "its updates keep disagreeing with the other workers'; check its loss and its labels, %s",
      kWayOut));
}

}  // namespace tandem
