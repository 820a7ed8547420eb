// Turns text into token ids and back, as a Hugging Face `tokenizer.json` describes.
//
// The byte-pair encodings of GPT-2, SmolLM2, Llama, Qwen and Mistral are supported. The file's
// `truncation` and `padding` are ignored, as the transformers library does by default.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tandem {

// Immutable and thread-safe.
class Tokenizer {
 public:
  // Parses the text of a tokenizer.json. What is not supported is refused by name, never
  // approximated. The JSON may nest 32 levels deep, and ids must be below 2^24.
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Parse(std::string_view json);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // As the tokenizers library's encode(text, add_special_tokens).ids. Invalid UTF-8 is an error.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, bool add_special_tokens) const;

  // The bytes that one token adds in the middle of a text, which may be part of a UTF-8 character.
  // Empty for an id that the tokenizer lacks. For streaming generated text.
  std::string Spell(int32_t id) const;
  // Whether the decoder drops one space at the start of a text, as SentencePiece-style ones do.
  bool strips_first_space() const;

  std::optional<int32_t> IdOf(std::string_view token) const;
  bool IsSpecial(int32_t id) const;
  // One more than the largest id, added tokens included.
  int size() const;

 private:
  struct Stages;

  explicit Tokenizer(std::unique_ptr<const Stages> stages);

  std::unique_ptr<const Stages> stages_;
};

}  // namespace tandem
