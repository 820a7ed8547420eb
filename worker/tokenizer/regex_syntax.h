// Translates the regular expressions of a tokenizer.json from Oniguruma's syntax to PCRE2's.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tandem::tokenization {

// Accepts only syntax known to mean the same to both: literals, `.`, alternation, quantifiers,
// plain character classes, groups, lookaround, (?i:) over ASCII, \s, \d, \r, \n, \t, \f and general
// categories such as \p{L}. Compiling the result finds what is malformed.
absl::StatusOr<std::string> TranslateRegex(std::string_view pattern);

}  // namespace tandem::tokenization
