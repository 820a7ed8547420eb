#include "common/store/s3_store.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/plugin.h"
#include "common/store/s3_plugin.h"

namespace tandem {

absl::StatusOr<std::unique_ptr<Store>> OpenS3Store(const std::string& url,
                                                   const S3Options& options) {
  const std::vector<std::string> parts =
      absl::StrSplit(absl::StripPrefix(url, "s3://"), '/', absl::SkipEmpty());
  const auto is_plain = [](const std::string& part) {
    return part[0] != '.' && std::ranges::all_of(part, [](char c) {
             return absl::ascii_isalnum(c) || absl::StrContains("-_.", c);
           });
  };
  if (parts.empty() || !std::ranges::all_of(parts, is_plain)) {
    return Invalid(url, " is not s3://BUCKET/PREFIX in letters, digits, -, _ and .");
  }
  std::string prefix;
  for (size_t i = 1; i < parts.size(); ++i) absl::StrAppend(&prefix, parts[i], "/");
  ASSIGN_OR_RETURN(const void* plugin,
                   LoadPlugin(kS3PluginFile, kS3PluginSymbol, "s3:// addresses"));
  return static_cast<const S3Plugin*>(plugin)->open(parts[0], prefix, options);
}

}  // namespace tandem
