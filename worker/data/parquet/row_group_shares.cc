#include "worker/data/parquet/row_group_shares.h"

#include <algorithm>

namespace tandem {

std::vector<RowRange> DealRowGroups(absl::Span<const int64_t> groups, int part, int parts) {
  std::vector<RowRange> share;
  std::vector<int64_t> dealt(parts);
  for (const int64_t rows : groups) {
    const auto fewest = std::ranges::min_element(dealt);
    *fewest += rows;
    share.push_back({0, fewest - dealt.begin() == part ? rows : 0});
  }
  if (const auto [least, most] = std::ranges::minmax(dealt); most - least <= least / 4)
    return share;

  // The rows that are left over go to one part after another, from one group to the next.
  int64_t next = 0;
  for (size_t group = 0; group < groups.size(); ++group) {
    const int64_t each = groups[group] / parts;
    const int64_t over = groups[group] % parts;
    const int64_t piece = (part + parts - next) % parts;
    const int64_t begin = piece * each + std::min(piece, over);
    share[group] = {begin, begin + each + (piece < over ? 1 : 0)};
    next = (next + over) % parts;
  }
  return share;
}

}  // namespace tandem
