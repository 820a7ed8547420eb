#include "worker/tokenizer/regex_syntax.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "worker/tokenizer/json_field.h"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

// Each of these gives the length of the element at the start of `rest`, or 0 if it is unsupported.

size_t EscapeLength(std::string_view rest) {
  if (rest.size() < 2) return 0;
  if (absl::ascii_ispunct(rest[1]) || absl::StrContains("sSdDrntf ", rest[1])) return 2;
  if (!StartsWithAny(rest, {"\\p{", "\\P{"})) return 0;
  // Longer names, and some with two letters, are scripts, which PCRE2 extends and Oniguruma does
  // not.
  const size_t end = rest.find('}');
  return (end == 4 || end == 5) && absl::StrContains("CLMNPSZ", rest[3]) ? end + 1 : 0;
}

size_t GroupOpeningLength(std::string_view rest) {
  if (StartsWithAny(rest, {"(?i:", "(?<=", "(?<!"})) return 4;
  if (StartsWithAny(rest, {"(?:", "(?=", "(?!", "(?>"})) return 3;
  return StartsWithAny(rest, {"(?", "(*"}) ? 0 : 1;
}

size_t IntervalLength(std::string_view rest) {
  const size_t end = rest.find_first_not_of("0123456789,", 1);
  if (end == std::string_view::npos || rest[end] != '}' || !absl::ascii_isdigit(rest[1])) return 0;
  // Oniguruma reads a + or ? here as a second quantifier, where PCRE2 modifies the first.
  return StartsWithAny(rest.substr(end), {"}+", "}?"}) ? 0 : end + 1;
}

size_t ElementLength(std::string_view rest, bool in_class) {
  if (rest[0] == '\\') return EscapeLength(rest);
  // Oniguruma nests and intersects classes, and its anchors match at every line.
  if (in_class) return StartsWithAny(rest, {"[", "&&"}) ? 0 : FirstCharacter(rest).size;
  if (StartsWithAny(rest, {"^", "$", "[]", "[^]"})) return 0;
  if (rest[0] == '(') return GroupOpeningLength(rest);
  if (rest[0] == '{') return IntervalLength(rest);
  return FirstCharacter(rest).size;
}

// Whether the start of `rest` ignores case alike in both. Only Oniguruma folds categories, and
// matches one character, such as U+00DF, with two letters.
bool FoldsAlike(std::string_view rest) {
  const std::string pair = absl::AsciiStrToLower(rest.substr(0, 2));
  return absl::ascii_isascii(rest[0]) &&
         !StartsWithAny(pair, {"\\p", "\\s", "\\d", "[^", "ss", "st", "ff", "fi", "fl"});
}

}  // namespace

absl::StatusOr<std::string> TranslateRegex(std::string_view pattern) {
  std::string translated;
  bool in_class = false;
  std::vector<bool> ignores_case = {false};  // For the whole pattern and each open group.
  while (!pattern.empty()) {
    const std::string_view element = pattern.substr(0, ElementLength(pattern, in_class));
    if (element.empty() || (ignores_case.back() && !FoldsAlike(pattern))) {
      return Invalid("the regular expression's syntax at ", Excerpt(pattern), " is not supported");
    }
    if (in_class || element == "[") {
      in_class = element != "]";
    } else if (element[0] == '(') {
      ignores_case.push_back(ignores_case.back() || element == "(?i:");
    } else if (element == ")" && ignores_case.size() > 1) {
      ignores_case.pop_back();
    }
    // PCRE2's own \s also matches U+180E.
    if (element == "\\s") {
      translated += "\\p{White_Space}";
    } else if (element == "\\S") {
      translated += "\\P{White_Space}";
    } else {
      translated += element;
    }
    pattern.remove_prefix(element.size());
  }
  return translated;
}

}  // namespace tandem::tokenization
