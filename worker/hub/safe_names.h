// Checks on the untrusted strings that become parts of a path.
#pragma once

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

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

// Whether `text` is a relative path that stays within its folder.
inline bool IsSafeFileName(std::string_view text) {
  for (const std::string_view part : absl::StrSplit(text, '/')) {
    if (part.empty() || part == "." || part == ".." || part.size() > 255) return false;
  }
  return text.size() <= 1024 &&
         std::ranges::none_of(text, [](char c) { return absl::ascii_iscntrl(c) || c == '\\'; });
}

}  // namespace tandem::hf
