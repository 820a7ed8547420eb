// How a pretrained model reads text: its tokenizer, its special tokens and its chat template.
// Immutable, and so thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/chat/chat_template.h"
#include "worker/hub/model_folder.h"
#include "worker/pretrained/json_file.h"
#include "worker/tokenizer/tokenizer.h"

namespace tandem {

// All the files that say how it reads and ends text.
inline constexpr std::array<const char*, 5> kTokenizerFiles = {
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
    "generation_config.json"};
// In bytes, for each of them.
inline constexpr size_t kLargestTokenizer = 256 << 20;

class TextEncoder {
 public:
  static absl::StatusOr<std::shared_ptr<const TextEncoder>> Open(const ModelFolder& folder);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  // Of tokenizer.json, however it is indented, with the chat template and the end of text.
  uint64_t digest() const { return digest_; }
  // The token that follows a document. An error if the model names none.
  absl::StatusOr<int32_t> EndOfText() const;
  // The tokens at which generated text ends.
  const std::vector<int32_t>& stop_tokens() const { return stop_tokens_; }

  // As ChatTemplate::Render. A template that is missing or not supported is an error only here.
  absl::StatusOr<std::string> RenderChat(const OrderedJson& messages, const OrderedJson& tools,
                                         bool add_generation_prompt) const;
  // One message of the user, and then the start of the answer.
  absl::StatusOr<std::string> RenderQuestion(const std::string& question) const {
    const OrderedJson message = {{"role", "user"}, {"content", question}};
    return RenderChat(OrderedJson::array({message}), nullptr, /*add_generation_prompt=*/true);
  }

 private:
  TextEncoder() = default;

  absl::Status ReadStopTokens(const ModelFolder& folder, const OrderedJson& special_tokens);

  std::string name_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  uint64_t digest_ = 0;
  // The tokenizer's own end of text comes first.
  std::vector<int32_t> stop_tokens_;
  absl::StatusOr<std::unique_ptr<const ChatTemplate>> chat_;
};

}  // namespace tandem
