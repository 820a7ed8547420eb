// HOST:PORT, where the host is a name, an IPv4 address or an IPv6 address in brackets.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tandem {

struct Address {
  // Port 0 is accepted only `for_listening`, and so is a wildcard host.
  static absl::StatusOr<Address> Parse(std::string_view text, bool for_listening = false);

  bool IsWildcard() const;
  bool IsLoopback() const;
  std::string ToString() const;
  // The host without brackets.
  std::string BareHost() const;

  // With its brackets, if it has them.
  std::string host;
  int port = 0;
};

// The addresses in a list that is separated by commas.
std::vector<std::string> SplitAddresses(std::string_view list);
absl::Status CheckAddresses(std::string_view list);

}  // namespace tandem
