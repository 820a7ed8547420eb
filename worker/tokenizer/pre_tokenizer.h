// The `pre_tokenizer` of a tokenizer.json, which splits text into the words that merges stay
// within.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/tokenizer/json_field.h"
#include "worker/tokenizer/regex.h"

namespace tandem::tokenization {

// The settings of Metaspace, which pre-tokenizers and decoders write alike.
struct Metaspace {
  // Which pieces of text get a leading `replacement`.
  enum class Prepend : char { kAlways, kFirst, kNever };

  static absl::StatusOr<Metaspace> Parse(const JsonField& step);

  std::string replacement;  // The character that stands for a space.
  Prepend prepend;
  bool split;
};

// Immutable and thread-safe.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<absl::Status(std::string_view)>;

  static absl::StatusOr<PreTokenizer> Parse(const JsonField& field, bool has_normalizer);

  // Passes each word to `take`, and no empty one. `at_start` says that nothing, not even an added
  // token, comes before `text`.
  absl::Status Split(std::string_view text, bool at_start, Regex::Scratch& scratch,
                     WordSink take) const;

  // Whether the words are yet to be written in the byte-level alphabet. The model does so, and only
  // for the words that it has not cached.
  bool byte_level() const { return byte_level_; }

 private:
  struct PrefixSpace {};
  struct Digits {
    bool individual;
  };
  using Step = std::variant<Regex, Digits, Metaspace, PrefixSpace>;

  absl::Status AddStep(const JsonField& step, bool has_normalizer);
  absl::Status SplitFrom(size_t index, std::string_view text, bool at_start,
                         Regex::Scratch& scratch, WordSink take) const;

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace tandem::tokenization
