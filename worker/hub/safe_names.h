// Checks on the untrusted strings that become parts of a path.
#pragma once

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"

namespace tandem::hf {

inline bool IsLowerHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

inline bool IsCommitHash(std::string_view text) { return IsLowerHex(text, 40); }

// Dots are refused too, so that no blob takes the name of another's partial download.
inline bool IsSafeEtag(std::string_view text) {
  return !text.empty() && text.size() <= 200 && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
}

}  // namespace tandem::hf
