// Splits a template into tokens, with Jinja's trim_blocks and lstrip_blocks applied.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tandem::jinja {

struct Token {
  // kSymbol is an operator, a bracket, or one of {{ }} {% %}.
  enum Type : uint8_t { kText, kName, kString, kInteger, kSymbol, kEnd };

  Type type;
  std::string text;  // A string's text has its escapes decoded.
  int line;
};

// The last token is of type kEnd.
absl::StatusOr<std::vector<Token>> Tokenize(std::string_view source);

}  // namespace tandem::jinja
