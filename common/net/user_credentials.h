// Where a user's commands and programs find their cluster when they are not told. The Python
// package's _environment.py follows the same rules.
#pragma once

#include <string>

#include "common/base/file.h"

namespace tandem {

// In a user's credentials: the addresses of their coordinator, separated by commas.
inline constexpr char kCoordinatorFile[] = "coordinator.address";
// The folder of those credentials in a home folder.
inline constexpr char kUserFolder[] = "user";

// What `tandem serve` and `tandem join` write to: TANDEM_HOME, or ~/.tandem.
Path HomeFolder();

// `given`; or the coordinator of `credentials`, or with none, of the home folder's; or else
// 127.0.0.1:7000.
std::string FindCoordinator(const std::string& given, const std::string& credentials);
// `given`; or those of this user's `run` or `launch` at that address; or the home folder's, if they
// are for one of those addresses; or else none.
std::string FindCredentials(const std::string& given, const std::string& coordinator);

}  // namespace tandem
