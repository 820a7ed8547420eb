#include "common/net/subnet.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>

#include "common/base/status.h"

namespace tandem {
namespace {

using Octets = std::array<uint8_t, sizeof(in6_addr)>;

Octets OctetsOf(const sockaddr* address, int family) {
  Octets octets{};
  if (family == AF_INET) {
    std::memcpy(octets.data(), &reinterpret_cast<const sockaddr_in*>(address)->sin_addr,
                sizeof(in_addr));
  } else {
    std::memcpy(octets.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr,
                sizeof(in6_addr));
  }
  return octets;
}

}  // namespace

absl::StatusOr<std::string> SubnetOf(const Address& address) {
  const int family = address.host.starts_with('[') ? AF_INET6 : AF_INET;
  const std::string host = address.BareHost();
  Octets octets{};
  if (inet_pton(family, host.c_str(), octets.data()) != 1)
    return Invalid(host, " is a name, not an address");
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return absl::ErrnoToStatus(errno, "cannot list the interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> holder(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
        OctetsOf(entry->ifa_addr, family) != octets)
      continue;
    const Octets mask = OctetsOf(entry->ifa_netmask, family);
    int bits = 0;
    for (size_t i = 0; i < octets.size(); ++i) {
      octets[i] &= mask[i];
      bits += std::popcount(mask[i]);
    }
    std::array<char, INET6_ADDRSTRLEN> text{};
    return absl::StrCat(inet_ntop(family, octets.data(), text.data(), text.size()), "/", bits);
  }
  return Invalid("no interface has the address ", host);
}

}  // namespace tandem
