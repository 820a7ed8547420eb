// Replaces a certificate that has the right `renew`, once half of its lifetime is over.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/periodic_task.h"
#include "common/net/access.h"
#include "common/net/credentials.h"

namespace tandem {

// Returns the successor of a certificate, in PEM.
using Renewer = std::function<absl::StatusOr<std::string>(X509* old)>;

// Asks each of the coordinators, which are separated by commas, for up to 2 s.
Renewer AskCoordinator(const std::string& coordinators, const Access& access);

// Signs with the authority whose key is in that folder. That works also after the expiry.
Renewer SignWith(const Path& authority);

// Does nothing if `folder` is empty, or its certificate is not due or may not be renewed.
absl::Status RenewIfDue(const Path& folder, const Renewer& renewer);

// Calls RenewIfDue, at least once a minute, for as long as the result lives, and logs what comes of
// it. The result is null where there are no credentials.
std::unique_ptr<PeriodicTask> KeepRenewed(const Path& folder, Renewer renewer);

}  // namespace tandem
