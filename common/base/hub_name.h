// The form of a model's name on the Hugging Face hub.
#pragma once

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace tandem {
namespace hub_name_internal {

inline bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

inline bool IsOwnerOrName(std::string_view text) {
  return !text.empty() && text.size() <= 96 && IsWordCharacter(text.front()) &&
         IsWordCharacter(text.back()) && !absl::StrContains(text, "--") &&
         !absl::StrContains(text, "..") && std::ranges::all_of(text, [](char c) {
           return IsWordCharacter(c) || c == '-' || c == '.';
         });
}

// A branch, tag or commit, such as "main" or "refs/pr/1". Git's rules for these names also make
// them safe as relative paths.
inline bool IsRevision(std::string_view text) {
  for (const std::string_view part : absl::StrSplit(text, '/')) {
    if (part.empty() || part.front() == '.' || part.back() == '.') return false;
  }
  return text.size() <= 255 && !absl::StrContains(text, "..") &&
         std::ranges::all_of(text, [](char c) {
           return absl::ascii_isgraph(c) && !absl::StrContains("~^:?*[\\@", c);
         });
}

}  // namespace hub_name_internal

// Whether `text` has the form OWNER/NAME or OWNER/NAME@REVISION, by the hub's rules for names, and
// does not end in .safetensors.
inline bool IsHubName(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view model = text.substr(0, at);
  const size_t slash = model.find('/');
  return slash != std::string_view::npos && !text.ends_with(".safetensors") &&
         !model.ends_with(".git") && hub_name_internal::IsOwnerOrName(model.substr(0, slash)) &&
         hub_name_internal::IsOwnerOrName(model.substr(slash + 1)) &&
         (at == std::string_view::npos || hub_name_internal::IsRevision(text.substr(at + 1)));
}

}  // namespace tandem
