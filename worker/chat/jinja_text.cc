#include "worker/chat/jinja_text.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_set.h"
#include "utf8proc.h"
#include "worker/data/utf8.h"

namespace tandem::jinja {
namespace {

bool StartsCodePoint(char byte) { return (byte & 0xc0) != 0x80; }

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t bytes =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &point);
    if (bytes < 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

bool IsSpace(char32_t point) {
  return (point >= 0x09 && point <= 0x0d) || (point >= 0x1c && point <= 0x20) || point == 0x85 ||
         point == 0xa0 || point == 0x1680 || (point >= 0x2000 && point <= 0x200a) ||
         point == 0x2028 || point == 0x2029 || point == 0x202f || point == 0x205f ||
         point == 0x3000;
}

std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  absl::flat_hash_set<char32_t> points;
  for (std::string_view rest = characters.value_or(""); !rest.empty();)
    points.insert(TakeCodePoint(rest));
  const auto strips = [&](char32_t point) {
    return characters ? points.contains(point) : IsSpace(point);
  };
  if (side != Side::kRight) {
    for (std::string_view rest = text; !rest.empty() && strips(TakeCodePoint(rest));) text = rest;
  }
  while (side != Side::kLeft && !text.empty()) {
    size_t start = text.size() - 1;
    while (!StartsCodePoint(text[start])) --start;
    if (std::string_view last = text.substr(start); !strips(TakeCodePoint(last))) break;
    text = text.substr(0, start);
  }
  return text;
}

size_t Find(std::string_view text, std::string_view part) {
  // string_view::find can take quadratic time, which the limit on work would not see.
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

size_t CountCodePoints(std::string_view text) {
  return std::ranges::count_if(text, StartsCodePoint);
}

}  // namespace tandem::jinja
