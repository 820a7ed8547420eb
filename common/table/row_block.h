// Rows of a table on their way to or from a file.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace tandem {

struct RowBlock {
  std::string_view key_bytes() const {
    return {reinterpret_cast<const char*>(keys.data()), keys.size() * sizeof(uint64_t)};
  }
  std::string_view value_bytes() const {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  }

  std::vector<uint64_t> keys;
  // As many for each key.
  std::vector<float> values;
  // From a shard: the range of the plan in which all the keys lie.
  int range = 0;
};

// One shard's rows as they were at one moment.
struct RowStream {
  // The shard's index in the plan, and how many ranges that has.
  int owner = 0;
  int ranges = 1;
  int64_t rows = 0;
  // Returns the next few megabytes, and in the end nothing.
  std::function<RowBlock()> next;
};

}  // namespace tandem
