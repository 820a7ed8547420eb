// The `normalizer` of a tokenizer.json, which rewrites text before it is split into words.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/tokenizer/json_field.h"

namespace tandem::tokenization {

// A Replace step, which normalizers and decoders write alike.
struct Replacement {
  static absl::StatusOr<Replacement> Parse(const JsonField& step);
  std::string Apply(std::string_view text) const;
  // The most that Apply() can multiply a text's length by.
  double growth() const;

  std::string from;
  std::string to;
};

// Limits the product of a stage's Replacement::growth(), which could otherwise exhaust memory.
inline constexpr double kMaxReplacementGrowth = 64;

// Immutable and thread-safe.
class Normalizer {
 public:
  static absl::StatusOr<Normalizer> Parse(const JsonField& field);

  // The result views `text` or `storage`.
  std::string_view Apply(std::string_view text, std::string& storage) const;
  bool empty() const { return steps_.empty(); }

 private:
  enum class Kind : char { kNfc, kNfkc, kPrepend, kReplace };
  struct Step {
    Kind kind;
    std::string prefix;
    Replacement replacement;
  };

  std::vector<Step> steps_;
};

}  // namespace tandem::tokenization
