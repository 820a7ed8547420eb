#include "common/store/s3_store.h"

#include <dlfcn.h>

#include <algorithm>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/store/s3_plugin.h"

namespace tandem {
namespace {

// This code is in an executable in bin/, or in lib/libtandem.so.
Path InstalledS3Plugin() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&InstalledS3Plugin), &own);
  const bool in_library =
      own.dli_fname != nullptr && std::string_view(own.dli_fname).ends_with(".so");
  std::error_code ignored;
  const Path self =
      std::filesystem::canonical(in_library ? own.dli_fname : "/proc/self/exe", ignored);
  return self.parent_path().parent_path() / "lib" / kS3PluginFile;
}

// A program outside an installed tree, such as a test, has the library on its run path.
absl::StatusOr<const S3Plugin*> LoadS3Plugin() {
  const Path installed = InstalledS3Plugin();
  void* library =
      dlopen(Exists(installed) ? installed.c_str() : kS3PluginFile, RTLD_NOW | RTLD_LOCAL);
  void* plugin = library == nullptr ? nullptr : dlsym(library, kS3PluginSymbol);
  if (plugin != nullptr) return static_cast<const S3Plugin*>(plugin);
  return absl::FailedPreconditionError(absl::StrCat("s3:// addresses need ", installed.string(),
                                                    ", which cannot be loaded (", dlerror(),
                                                    "); install Tandem's whole folder"));
}

}  // namespace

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
  ASSIGN_OR_RETURN(const S3Plugin* plugin, LoadS3Plugin());
  return plugin->open(parts[0], prefix, options);
}

}  // namespace tandem
