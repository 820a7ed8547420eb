#include "worker/sync/update_screen.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace tandem {
namespace {

constexpr int kMostNetClips = 10;
constexpr char kWayOut[] = "or if that is meant, set sync.screen_updates to false";

}  // namespace

bool UpdateScreen::Holds(float size, const RoundDecision& last) {
  size_ = size;
  if (size > last.size_limit()) return true;
  if (size > 0) net_clips_ = std::max(net_clips_ - 1, 0);
  return false;
}

// A limit of 0 means that no update has been measured yet, as when this one's report came late.
absl::StatusOr<float> UpdateScreen::Release(const RoundDecision& decision) {
  if (size_ <= decision.size_limit() || decision.size_limit() == 0) return 1;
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
      "its updates keep opposing the other workers'; check its loss and its labels, %s", kWayOut));
}

}  // namespace tandem
