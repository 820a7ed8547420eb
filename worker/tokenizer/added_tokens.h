// The `added_tokens` of a tokenizer.json, such as <|endoftext|>, which are cut out of a text whole
// before the rest is split into words.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/tokenizer/bpe.h"
#include "worker/tokenizer/json_field.h"
#include "worker/tokenizer/normalizer.h"

namespace tandem::tokenization {

struct AddedToken {
  int32_t id;
  std::string content;
  // What is searched for and decoded: `content`, normalized if the token is.
  std::string pattern;
  // Whether the token is searched for after normalization, and not before.
  bool normalized;
  bool special;
  // Whether the token takes the white space on its left, and on its right.
  bool lstrip;
  bool rstrip;
};

// Refuses a token of over 1024 bytes, which bounds the search at each position of a text.
absl::StatusOr<std::vector<AddedToken>> ParseAddedTokens(const JsonField& field,
                                                         const Vocabulary& vocabulary,
                                                         const Normalizer& normalizer);

// Finds tokens in a text: the leftmost first, and of those the longest. Split() is thread-safe.
class AddedTokenMatcher {
 public:
  // Fails if another token has the same pattern.
  absl::Status Add(const AddedToken& token);

  // Goes through `text` in order, appends the id of each token to `ids`, and passes each stretch
  // between tokens to `take`.
  absl::Status Split(std::string_view text, std::vector<int32_t>& ids,
                     absl::FunctionRef<absl::Status(std::string_view)> take) const;

 private:
  const AddedToken* LongestPrefix(std::string_view text) const;

  // A trie of the patterns' bytes, whose root is node 0.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  absl::flat_hash_map<size_t, AddedToken> token_at_node_;
  std::array<bool, 256> starts_a_token_{};
};

}  // namespace tandem::tokenization
