// The check on an untrusted string that is to name a file within a folder.
#pragma once

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace tandem {

// Whether `text` is a relative path that stays within its folder.
inline bool IsSafeFileName(std::string_view text) {
  for (const std::string_view part : absl::StrSplit(text, '/')) {
    if (part.empty() || part == "." || part == ".." || part.size() > 255) return false;
  }
  return text.size() <= 1024 &&
         std::ranges::none_of(text, [](char c) { return absl::ascii_iscntrl(c) || c == '\\'; });
}

}  // namespace tandem
