// Between UTF-8 that is known to be valid and its code points.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace tandem {

// Takes the first code point off `text`, which is not empty.
inline char32_t TakeCodePoint(std::string_view& text) {
  const int ones = std::countl_one(static_cast<uint8_t>(text[0]));
  char32_t point = static_cast<uint8_t>(text[0]) & (0x7fU >> ones);
  for (int i = 1; i < ones; ++i) point = point << 6 | (text[i] & 0x3f);
  text.remove_prefix(ones == 0 ? 1 : ones);
  return point;
}

inline std::string ToUtf8(char32_t point) {
  const int more = (point >= 0x80 ? 1 : 0) + (point >= 0x800 ? 1 : 0) + (point >= 0x10000 ? 1 : 0);
  std::string text(1, static_cast<char>((more == 0 ? 0 : 0xff80 >> more) | point >> 6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  return text;
}

}  // namespace tandem
