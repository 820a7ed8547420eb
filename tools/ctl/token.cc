#include "tools/ctl/token.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/config/address.h"
#include "common/net/authority.h"

namespace tandem {
namespace {

constexpr std::string_view kTokenPrefix = "tandem-";
constexpr size_t kChecksumBytes = 4;

std::string TextOfBytes(std::string bytes) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  for (size_t i = 0; i < kChecksumBytes; ++i) bytes.push_back(static_cast<char>(checksum >> 8 * i));
  return absl::StrCat(kTokenPrefix, absl::WebSafeBase64Escape(bytes));
}

}  // namespace

std::string TokenText(const Token& token) { return TextOfBytes(token.SerializeAsString()); }

absl::StatusOr<Token> ParseToken(std::string text) {
  std::erase_if(text, absl::ascii_isspace);
  const size_t start = text.find(kTokenPrefix);
  if (start == std::string::npos)
    return Invalid("that is no token; those from `tandem invite` start with ", kTokenPrefix);
  text.erase(0, start);
  while (!absl::ascii_isalnum(text.back()) && text.back() != '-' && text.back() != '_')
    text.pop_back();
  if (const std::string half = text.substr(0, text.size() / 2); half + half == text) text = half;
  std::string bytes;
  const bool decoded = absl::WebSafeBase64Unescape(text.substr(kTokenPrefix.size()), &bytes);
  bytes.erase(bytes.size() - std::min(bytes.size(), kChecksumBytes));
  Token token;
  const std::vector<std::string> roles = Authority::Roles();
  if (!decoded || TextOfBytes(bytes) != text || !token.ParseFromString(bytes) ||
      !CheckAddresses(token.coordinator()).ok() || std::ranges::count(roles, token.role()) == 0)
    return Invalid("the token has been altered or cut short; copy all of it again");
  return token;
}

}  // namespace tandem
