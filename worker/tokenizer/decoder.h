// The `decoder` of a tokenizer.json, recast to give the bytes of one token at a time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/tokenizer/json_field.h"
#include "worker/tokenizer/normalizer.h"

namespace tandem::tokenization {

// Immutable and thread-safe.
class Decoder {
 public:
  // Refuses an order of steps in which a token's bytes would depend on its neighbours.
  static absl::StatusOr<Decoder> Parse(const JsonField& field);

  std::string Spell(std::string_view token) const;
  bool strips_first_space() const { return strips_first_space_; }

 private:
  // Each step of a decoder joins the tokens further, or leaves them as they are.
  enum class Stage : char { kTokens, kCharacters, kText };

  absl::Status AddStep(const JsonField& step, Stage& stage);

  std::vector<Replacement> replacements_;
  bool byte_level_ = false;
  bool byte_fallback_ = false;
  bool space_separated_ = false;
  bool strips_first_space_ = false;
};

}  // namespace tandem::tokenization
