// Decodes the lists of gradients that make one update, and sums them by key in their order. It
// keeps its memory from one update to the next. Not thread-safe.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "common/table/row_block.h"
#include "common/table/row_rules.h"

namespace tandem {

class GradientSum {
 public:
  // Valid until the next call of Of, and for as long as the lists are.
  struct Rows {
    absl::Span<const uint64_t> keys;
    const float* gradients;
  };

  // Each gradient is multiplied by `scale`.
  GradientSum(const RowRules& rules, float scale)
      : codec_(rules.push), width_(rules.width), scale_(scale) {}

  // The lists are named by keys, and their values have been checked.
  Rows Of(absl::Span<const RowList* const> lists) {
    // A relay's list names a key twice if its register has overflowed.
    if (lists.size() == 1 && !lists[0]->relayed()) {
      codec_.Decode(lists[0]->values(), lists[0]->keys_size(), values_, scale_);
      return {lists[0]->keys(), values_.data()};
    }
    // Unlike clear(), this keeps the memory.
    places_.erase(places_.begin(), places_.end());
    sums_.keys.clear();
    sums_.values.clear();
    for (const RowList* list : lists) Add(*list);
    return {sums_.keys, sums_.values.data()};
  }

 private:
  void Add(const RowList& list) {
    codec_.Decode(list.values(), list.keys_size(), values_, scale_);
    const float* gradient = values_.data();
    for (const uint64_t key : list.keys()) {
      if (const auto [place, fresh] = places_.try_emplace(key, sums_.values.size()); fresh) {
        sums_.keys.push_back(key);
        sums_.values.insert(sums_.values.end(), gradient, gradient + width_);
      } else {
        float* sum = &sums_.values[place->second];
        for (size_t i = 0; i < width_; ++i) sum[i] += gradient[i];
      }
      gradient += width_;
    }
  }

  const RowCodec codec_;
  const size_t width_;
  const float scale_;
  std::vector<float> values_;
  absl::flat_hash_map<uint64_t, size_t> places_;
  RowBlock sums_;
};

}  // namespace tandem
