#include "worker/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <vector>

namespace tandem::tokenization {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// The characters of Unicode 10 to 17 that decompose, have a combining class, or start a
// composition. Unicode 9 leaves them alone. tests/python/tokenizer_test.py compares each
// character with the tokenizers library, and so shows what a newer utf8proc needs here.
constexpr CodeRange kAfterUnicode9[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},
    {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},
    {0x1ABF, 0x1ADD},   {0x1AE0, 0x1AEB},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},
    {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x105C9},
    {0x105D2, 0x105D2}, {0x105DA, 0x105DA}, {0x105E4, 0x105E4}, {0x10781, 0x10785},
    {0x10787, 0x107B0}, {0x107B2, 0x107BA}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D},
    {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50},
    {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x11385},
    {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x11391}, {0x113C2, 0x113C2},
    {0x113C5, 0x113C5}, {0x113C7, 0x113C8}, {0x113CE, 0x113D0}, {0x1145E, 0x1145E},
    {0x11839, 0x1183A}, {0x11935, 0x11935}, {0x11938, 0x11938}, {0x1193D, 0x1193E},
    {0x11943, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47},
    {0x11A99, 0x11A99}, {0x11D42, 0x11D42}, {0x11D44, 0x11D45}, {0x11D97, 0x11D97},
    {0x11F41, 0x11F42}, {0x1611E, 0x1611E}, {0x16121, 0x16129}, {0x1612F, 0x1612F},
    {0x16D63, 0x16D63}, {0x16D67, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9},
    {0x1E030, 0x1E06D}, {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
    {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3},
    {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9}};

bool IsAfterUnicode9(char32_t code) {
  const auto* range = std::ranges::lower_bound(kAfterUnicode9, code, {}, &CodeRange::last);
  return range != std::end(kAfterUnicode9) && range->first <= code;
}

bool IsWhiteSpace(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Appends the composed form of the decomposed `codes` to `text`, and clears `codes`.
void FlushComposed(std::vector<int32_t>& codes, std::string& text) {
  // utf8proc's own ordering of combining marks takes quadratic time.
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), CombiningClass);
    const auto end = std::find_if_not(marks, codes.end(), CombiningClass);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, CombiningClass);
    marks = end;
  }
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  const utf8proc_ssize_t count = utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options);
  for (utf8proc_ssize_t i = 0; i < count; ++i) AppendUtf8(codes[i], text);
  codes.clear();
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  utf8proc_ssize_t at = 0;
  while (at < std::ssize(text)) {
    int32_t code = 0;
    const utf8proc_ssize_t size =
        bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (size < 0) break;
    at += size;
  }
  return at;
}

void AppendUtf8(char32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes;
  const size_t size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool IsNumeric(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

size_t LeadingSpaceBytes(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Character next = FirstCharacter(text.substr(at));
    if (!IsWhiteSpace(next.code)) break;
    at += next.size;
  }
  return at;
}

size_t TrailingSpaceBytes(std::string_view text) {
  size_t end = text.size();
  while (end > 0) {
    size_t start = end - 1;
    while ((text[start] & 0xC0) == 0x80) --start;
    if (!IsWhiteSpace(FirstCharacter(text.substr(start)).code)) break;
    end = start;
  }
  return text.size() - end;
}

std::string ToComposedForm(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> pending;
  while (!text.empty()) {
    const auto [code, size] = FirstCharacter(text);
    // An ASCII character can change only by composing with a non-ASCII one that follows it.
    const bool unchanged =
        code < 0x80 ? text.size() == 1 || (text[1] & 0x80) == 0 : IsAfterUnicode9(code);
    if (unchanged) {
      if (!pending.empty()) FlushComposed(pending, result);
      result.append(text.substr(0, size));
    } else {
      std::array<int32_t, 18> parts;  // Unicode promises that no decomposition is longer.
      const utf8proc_ssize_t count = utf8proc_decompose_char(
          static_cast<int32_t>(code), parts.data(), parts.size(), options, nullptr);
      pending.insert(pending.end(), parts.begin(), parts.begin() + count);
    }
    text.remove_prefix(size);
  }
  FlushComposed(pending, result);
  return result;
}

}  // namespace tandem::tokenization
