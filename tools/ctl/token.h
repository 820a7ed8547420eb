// A token's text, which a person carries from one terminal to another.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/access.pb.h"

namespace tandem {

// It has only letters, digits, "-" and "_".
std::string TokenText(const Token& token);
// It may be wrapped, quoted, followed by punctuation, or pasted twice.
absl::StatusOr<Token> ParseToken(std::string text);

}  // namespace tandem
