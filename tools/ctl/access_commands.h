// `tandem invite`, `revoke` and `share`, and the part of the first that `serve` uses too.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tools/ctl/client.h"
#include "tools/ctl/flags.h"

namespace tandem {

// The name of the administrator that `init` and `serve` make.
inline constexpr char kFirstAdmin[] = "admin";

// Returns its text.
absl::StatusOr<std::string> NewToken(const Client& client, const CredentialFlags& own);

}  // namespace tandem
