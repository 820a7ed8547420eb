#include "common/base/cache.h"

#include <cstdlib>

namespace tandem {

Path CacheFolder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return Path(value == nullptr ? "" : value);
  };
  if (!variable("TANDEM_CACHE").empty()) return variable("TANDEM_CACHE");
  if (!variable("XDG_CACHE_HOME").empty()) return variable("XDG_CACHE_HOME") / "tandem";
  return variable("HOME") / ".cache" / "tandem";
}

Path RunCredentialsLink(const std::string& coordinator) {
  return CacheFolder() / "runs" / coordinator;
}

}  // namespace tandem
