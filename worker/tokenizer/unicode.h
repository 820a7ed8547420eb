// UTF-8, and the Unicode properties and normal forms that the tokenizers library uses.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tandem::tokenization {

struct Utf8Character {
  char32_t code;
  size_t size;
};

// The length of the longest prefix that is valid UTF-8. The other functions need valid UTF-8.
size_t ValidUtf8Prefix(std::string_view text);

// `text` must not be empty.
inline Utf8Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, size};
}

void AppendUtf8(char32_t code, std::string& text);

// Whether the general category is N.
bool IsNumeric(char32_t code);

// The number of bytes with the White_Space property at either end of `text`.
size_t LeadingSpaceBytes(std::string_view text);
size_t TrailingSpaceBytes(std::string_view text);

// NFC, or NFKC with `compatibility`, by Unicode 9 like the tokenizers library.
std::string ToComposedForm(std::string_view text, bool compatibility);

}  // namespace tandem::tokenization
