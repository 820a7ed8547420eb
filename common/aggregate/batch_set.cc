#include "common/aggregate/batch_set.h"

#include <algorithm>
#include <functional>

#include "common/base/status.h"

namespace tandem {

BatchSet::BatchSet(int64_t begin, int64_t end) {
  if (begin < end) bounds_ = {begin, end};
}

absl::StatusOr<BatchSet> BatchSet::Parse(const Field& field) {
  if (field.size() % 2 != 0 || (!field.empty() && field[0] < 0) ||
      std::ranges::adjacent_find(field, std::greater_equal()) != field.end())
    return Invalid("its runs of batches are not in order");
  BatchSet set;
  set.bounds_.assign(field.begin(), field.end());
  return set;
}

BatchSet BatchSet::Combine(const BatchSet& other, bool (*keep)(bool, bool)) const {
  BatchSet result;
  // After an odd count of a set's bounds, the numbers are in that set.
  for (size_t mine = 0, theirs = 0; mine < bounds_.size() || theirs < other.bounds_.size();) {
    const int64_t at = std::min(mine < bounds_.size() ? bounds_[mine] : INT64_MAX,
                                theirs < other.bounds_.size() ? other.bounds_[theirs] : INT64_MAX);
    if (mine < bounds_.size() && bounds_[mine] == at) ++mine;
    if (theirs < other.bounds_.size() && other.bounds_[theirs] == at) ++theirs;
    if (keep(mine % 2 == 1, theirs % 2 == 1) != (result.bounds_.size() % 2 == 1))
      result.bounds_.push_back(at);
  }
  return result;
}

BatchSet BatchSet::operator|(const BatchSet& other) const {
  return Combine(other, [](bool mine, bool theirs) { return mine || theirs; });
}

BatchSet BatchSet::operator&(const BatchSet& other) const {
  return Combine(other, [](bool mine, bool theirs) { return mine && theirs; });
}

BatchSet BatchSet::operator-(const BatchSet& other) const {
  return Combine(other, [](bool mine, bool theirs) { return mine && !theirs; });
}

int64_t BatchSet::size() const {
  int64_t count = 0;
  for (size_t i = 0; i < bounds_.size(); i += 2) count += bounds_[i + 1] - bounds_[i];
  return count;
}

BatchSet BatchSet::First(int64_t count) const {
  BatchSet first;
  for (size_t i = 0; i < bounds_.size() && count > 0; i += 2) {
    const int64_t taken = std::min(count, bounds_[i + 1] - bounds_[i]);
    first.bounds_.insert(first.bounds_.end(), {bounds_[i], bounds_[i] + taken});
    count -= taken;
  }
  return first;
}

}  // namespace tandem
