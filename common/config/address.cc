#include "common/config/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"

namespace tandem {
namespace {

std::optional<in6_addr> ParseIpv6(const std::string& host) {
  if (!host.starts_with('[') || !host.ends_with(']')) return std::nullopt;
  // A zone, as in [fe80::1%eth0], is the resolver's to check.
  const std::string literal = host.substr(1, host.find_first_of("%]") - 1);
  in6_addr address{};
  if (inet_pton(AF_INET6, literal.c_str(), &address) != 1) return std::nullopt;
  return address;
}

bool IsName(const std::string& host) {
  return !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text, bool for_listening) {
  const std::string quoted = absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
  const size_t colon = text.rfind(':');
  Address address{std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &address.port) ||
      !(IsName(address.host) || ParseIpv6(address.host).has_value())) {
    return Invalid(quoted, " is not HOST:PORT, as in \"10.0.0.1:7000\" or \"[::1]:7000\"");
  }
  if (address.port < (for_listening ? 0 : 1) || address.port > 65535) {
    return Invalid(quoted, " needs a port from 1 to 65535");
  }
  if (!for_listening && address.IsWildcard()) {
    return Invalid(quoted, " is a wildcard, which no other machine can connect to");
  }
  return address;
}

bool Address::IsWildcard() const {
  if (const std::optional<in6_addr> ipv6 = ParseIpv6(host)) return IN6_IS_ADDR_UNSPECIFIED(&*ipv6);
  in_addr ipv4{};
  return inet_aton(host.c_str(), &ipv4) == 1 && ipv4.s_addr == 0;
}

bool Address::IsLoopback() const {
  if (const std::optional<in6_addr> ipv6 = ParseIpv6(host)) return IN6_IS_ADDR_LOOPBACK(&*ipv6);
  in_addr ipv4{};
  return host == "localhost" ||
         (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 && ntohl(ipv4.s_addr) >> 24 == 127);
}

std::string Address::BareHost() const {
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

std::string Address::ToString() const { return absl::StrCat(host, ":", port); }

std::vector<std::string> SplitAddresses(std::string_view list) {
  std::vector<std::string> addresses = absl::StrSplit(list, ',');
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  return addresses;
}

absl::Status CheckAddresses(std::string_view list) {
  for (const std::string& address : SplitAddresses(list)) {
    RETURN_IF_ERROR(Address::Parse(address).status());
  }
  return absl::OkStatus();
}

}  // namespace tandem
