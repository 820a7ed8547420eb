// Remembers the tokens of recent words, since most words of a text have been seen before.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace tandem::tokenization {

// Holds under 20 MiB, and starts afresh when it is full. Not thread-safe.
class WordCache {
 public:
  // Appends the word's tokens to `ids`, if the word is cached.
  bool AppendTo(std::string_view word, std::vector<int32_t>& ids) const {
    if (word.size() > kMaxWordBytes) return false;
    const auto found = words_.find(word);
    if (found == words_.end()) return false;
    for (uint32_t i = found->second.start; i < found->second.end; ++i) ids.push_back(ids_[i]);
    return true;
  }

  void Insert(std::string_view word, std::span<const int32_t> ids) {
    if (word.size() > kMaxWordBytes) return;
    if (words_.size() == kMaxWords || ids_.size() + ids.size() > kMaxIds) {
      words_.clear();
      ids_.clear();
    }
    const auto start = static_cast<uint32_t>(ids_.size());
    ids_.insert(ids_.end(), ids.begin(), ids.end());
    words_.emplace(word, Range{start, static_cast<uint32_t>(ids_.size())});
  }

 private:
  static constexpr size_t kMaxWordBytes = 64;
  static constexpr size_t kMaxWords = 100'000;
  static constexpr size_t kMaxIds = 1 << 19;

  // A part of `ids_`.
  struct Range {
    uint32_t start;
    uint32_t end;
  };

  absl::flat_hash_map<std::string, Range> words_;
  std::vector<int32_t> ids_;
};

}  // namespace tandem::tokenization
