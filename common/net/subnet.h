// Which network one of this machine's addresses is on.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/config/address.h"

namespace tandem {

// As in "10.1.2.0/24". The host must be an interface's own, in digits.
absl::StatusOr<std::string> SubnetOf(const Address& address);

}  // namespace tandem
