// A token's text, which a person carries from one terminal to another.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/access.pb.h"

namespace tandem {

// It has only letters, digits, "-" and "_".
std::string TokenText(const Token& token);
// White space anywhere in the text, as where a terminal has wrapped it, is ignored.
absl::StatusOr<Token> ParseToken(std::string text);

}  // namespace tandem
