#include "worker/tokenizer/byte_tokens.h"

#include <array>
#include <charconv>

#include "absl/strings/str_format.h"
#include "worker/tokenizer/unicode.h"

namespace tandem::tokenization {
namespace {

// A byte that is visible in Latin-1 stands for itself, and the others count up from U+0100.
constexpr auto kCodeOfByte = [] {
  std::array<char32_t, 256> codes{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : next++;
  }
  return codes;
}();

constexpr auto kByteOfCode = [] {
  std::array<int, kByteLevelAlphabetEnd> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void AppendByteLevel(std::string_view bytes, std::string& text) {
  for (const char byte : bytes) AppendUtf8(kCodeOfByte[static_cast<uint8_t>(byte)], text);
}

std::optional<std::string> FromByteLevel(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto [code, size] = FirstCharacter(token);
    if (code >= kByteLevelAlphabetEnd || kByteOfCode[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[code]);
    token.remove_prefix(size);
  }
  return bytes;
}

std::string ToFallbackToken(uint8_t byte) { return absl::StrFormat("<0x%02X>", byte); }

std::optional<char> FromFallbackToken(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace tandem::tokenization
