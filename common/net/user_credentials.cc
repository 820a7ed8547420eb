#include "common/net/user_credentials.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"
#include "common/base/cache.h"
#include "common/config/address.h"
#include "common/net/credentials.h"
#include "proto/daemon.pb.h"

namespace tandem {
namespace {

std::string CoordinatorOf(const Path& credentials) {
  return std::string(
      absl::StripAsciiWhitespace(ReadFile(credentials / kCoordinatorFile).value_or("")));
}

}  // namespace

Path HomeFolder() {
  const std::string_view own = absl::NullSafeStringView(std::getenv("TANDEM_HOME"));
  return own.empty() ? Path(absl::NullSafeStringView(std::getenv("HOME"))) / ".tandem" : Path(own);
}

std::string FindCoordinator(const std::string& given, const std::string& credentials) {
  if (!given.empty()) return given;
  const std::string known =
      CoordinatorOf(credentials.empty() ? HomeFolder() / kUserFolder : Path(credentials));
  return known.empty() ? std::string(GuestConfig().coordinator()) : known;
}

std::string FindCredentials(const std::string& given, const std::string& coordinator) {
  if (!given.empty()) return given;
  if (const Path link = RunCredentialsLink(coordinator); Exists(link / kKeyFile)) return link;
  const Path own = HomeFolder() / kUserFolder;
  const std::vector<std::string> wanted = SplitAddresses(coordinator);
  const bool fits =
      std::ranges::find_first_of(wanted, SplitAddresses(CoordinatorOf(own))) != wanted.end();
  return fits ? own.string() : "";
}

}  // namespace tandem
