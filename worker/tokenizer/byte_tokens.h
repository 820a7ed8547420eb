// The two ways in which a vocabulary writes raw bytes: GPT-2's byte-level alphabet, which has a
// printable character for each byte, and SentencePiece's fallback tokens, such as <0x0A>.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tandem::tokenization {

// Every character of the byte-level alphabet is below this code point.
inline constexpr char32_t kByteLevelAlphabetEnd = 0x144;

void AppendByteLevel(std::string_view bytes, std::string& text);
// Nothing if `token`, which is valid UTF-8, has a character outside the alphabet.
std::optional<std::string> FromByteLevel(std::string_view token);

std::string ToFallbackToken(uint8_t byte);
std::optional<char> FromFallbackToken(std::string_view token);

}  // namespace tandem::tokenization
