// Renders a Hugging Face chat template, which is Jinja, into the text that transformers gives.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace tandem {

// A parsed template. Immutable and thread-safe.
//
// Templates are untrusted, and jinja_limits.h bounds the time and memory that one may take.
// Unlike in transformers, `strftime_now` is undefined, so that every worker renders the same text
// on any day.
class ChatTemplate {
 public:
  // `variables` is an object, such as {"bos_token": "<s>", "eos_token": "</s>"}. A tag, filter,
  // test, method or function that is not supported is refused here, by name and line, never
  // approximated.
  static absl::StatusOr<std::unique_ptr<const ChatTemplate>> Parse(
      std::string_view source, nlohmann::ordered_json variables);

  ~ChatTemplate();

  // As transformers' apply_chat_template(messages, tools=tools, add_generation_prompt=...,
  // tokenize=False). `tools` may be null. raise_exception becomes an error with its message.
  absl::StatusOr<std::string> Render(const nlohmann::ordered_json& messages,
                                     const nlohmann::ordered_json& tools,
                                     bool add_generation_prompt) const;

 private:
  struct Parsed;

  explicit ChatTemplate(std::unique_ptr<const Parsed> parsed);

  std::unique_ptr<const Parsed> parsed_;
};

}  // namespace tandem
