// Turns a token into credentials, with a key that is made here and stays here.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/access.pb.h"

namespace tandem {

// Where the credentials for that role are kept in a home folder.
Path FolderOfRole(const Path& home, const std::string& role);

// Does nothing if `folder` has its credentials from this very token. It never replaces ones that
// still work, or another cluster's. `prepare` writes the folder's other files, given the holder's
// name. After any failure, the same call may be made again.
absl::Status Enrol(const Token& token, const Path& folder, bool use_proxy,
                   absl::FunctionRef<absl::Status(const std::string& name)> prepare);

// Likewise for a token of a person's, and returns the folder.
absl::StatusOr<Path> EnrolUser(const Token& token, const Path& home, bool use_proxy);

}  // namespace tandem
