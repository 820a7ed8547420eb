#include "common/base/roots.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/cache.h"

namespace tandem {
namespace {

// With a slash at its end; empty if that cannot be told.
std::string Resolve(const std::string& place) {
  namespace fs = std::filesystem;
  if (place.starts_with("s3://"))
    return absl::StrContains(place, "/..") ? "" : place + (place.ends_with('/') ? "" : "/");
  std::error_code error;
  // After a folder that is not there, a `..` would be folded away here and followed by whoever
  // makes that folder.
  fs::path start;
  for (const fs::path& part : fs::path(place)) {
    if (part == ".." && !fs::is_directory(start, error)) return "";
    start /= part;
  }
  const fs::path real = fs::weakly_canonical(place, error);
  return error ? "" : (real / "").string();
}

}  // namespace

absl::Status Roots::Check(const std::string& place) const {
  if (!roots_.has_value()) return absl::OkStatus();
  std::string real = Resolve(place);
  // A daemon's credentials may well lie in a root.
  if (real.ends_with("/key.pem/") || real.ends_with("/ca-key.pem/")) real.clear();
  // So may the copies of other jobs' data, which only a root within that cache opens.
  const std::string cache = Resolve(RemoteFilesFolder());
  const bool cached = !cache.empty() && real.starts_with(cache);
  if (std::ranges::any_of(*roots_, [&](const std::string& root) {
        const std::string start = Resolve(root);
        return !start.empty() && real.starts_with(start) && (!cached || start.starts_with(cache));
      })) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat(place, " lies outside what this daemon allows, which is ",
                   roots_->empty() ? "nothing" : absl::StrJoin(*roots_, ", "),
                   "; add its folder to `roots` in the daemon's config"));
}

}  // namespace tandem
