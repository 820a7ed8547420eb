#include "server/rows/hot_keys.h"

#include <algorithm>
#include <utility>

namespace tandem {
namespace {

constexpr int kSamplesToChoose = 8;
// The share of all updates that a new set must gain.
constexpr double kLeastGain = 0.03;

}  // namespace

std::optional<std::vector<uint64_t>> HotKeys::EndSample(absl::Span<const uint64_t> current,
                                                        int most) {
  if (++samples_ < kSamplesToChoose) return std::nullopt;
  samples_ = 0;
  has_chosen_ = true;
  double all = 0;
  std::vector<std::pair<float, uint64_t>> ranking;
  for (const auto& [key, count] : counts_) {
    all += count;
    if (count >= 2) ranking.emplace_back(-count, key);
  }
  std::ranges::sort(ranking);
  ranking.resize(std::min<size_t>(ranking.size(), most));

  double gain = 0;
  std::vector<uint64_t> keys;
  for (const auto& [minus_count, key] : ranking) {
    keys.push_back(key);
    gain -= minus_count;
  }
  for (const uint64_t key : current) {
    if (const auto found = counts_.find(key); found != counts_.end()) gain -= found->second;
  }
  absl::erase_if(counts_, [](auto& entry) { return (entry.second /= 2) < 1; });
  if (gain <= kLeastGain * all) return std::nullopt;
  return keys;
}

}  // namespace tandem
