// The `model` of a tokenizer.json: a vocabulary, and the merges of byte-pair encoding (BPE).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "worker/tokenizer/byte_tokens.h"
#include "worker/tokenizer/json_field.h"

namespace tandem::tokenization {

using Vocabulary = absl::flat_hash_map<std::string, int32_t>;

// Immutable and thread-safe.
class Bpe {
 public:
  // The memory that encoding needs, for one thread at a time.
  class Scratch {
    friend class Bpe;
    // A token of the word, in a list that is linked by index.
    struct Symbol {
      int32_t id;
      int32_t previous;
      int32_t next;
    };

    std::string byte_level_word_;
    std::vector<Symbol> symbols_;
    // A min-heap of candidate merges: the rank above 32 bits, and the left symbol's index below.
    std::vector<uint64_t> candidates_;
  };

  // Refuses the other kinds of model and the unsupported options of BPE, as Parse() also does.
  static absl::Status CheckSupported(const JsonField& model);
  // With `byte_level`, the vocabulary is written in the byte-level alphabet and the words are not.
  static absl::StatusOr<Bpe> Parse(const JsonField& field, bool byte_level);

  // Appends the tokens of one word to `ids`, in O(n log n) time.
  absl::Status Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  static constexpr int32_t kNone = -1;
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  absl::Status ParseVocabulary(const JsonField& field);
  absl::Status ParseMerges(const JsonField& field);
  int32_t Find(std::string_view token) const;
  // Fills the scratch's symbols with the word's tokens before any merge.
  absl::Status SplitCharacters(std::string_view word, Scratch& scratch) const;
  void MergeSymbols(Scratch& scratch) const;

  Vocabulary vocabulary_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  // The ids of the lowest code points, which saves hashing them.
  std::array<int32_t, kByteLevelAlphabetEnd> character_ids_{};
  // All kNone without `byte_fallback`.
  std::array<int32_t, 256> fallback_ids_{};
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
  bool byte_level_ = false;
};

}  // namespace tandem::tokenization
