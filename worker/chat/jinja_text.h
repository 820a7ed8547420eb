// Python's string operations, on UTF-8. All but IsUtf8 need valid text, and all take linear time.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tandem::jinja {

enum class Side : uint8_t { kLeft, kRight, kBoth };

bool IsUtf8(std::string_view text);

// As str.isspace().
bool IsSpace(char32_t point);

// As str.strip(), lstrip() and rstrip(). Without `characters`, strips white space.
std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = std::nullopt);

// The offset of the first `part` in `text`, or npos.
size_t Find(std::string_view text, std::string_view part);

size_t CountCodePoints(std::string_view text);

}  // namespace tandem::jinja
