#include "common/base/plugin.h"

#include <dlfcn.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/base/file.h"

namespace tandem {
namespace {

// This code is in an executable in bin/, or in lib/libtandem.so.
Path InstalledLibraries() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&InstalledLibraries), &own);
  const bool in_library =
      own.dli_fname != nullptr && std::string_view(own.dli_fname).ends_with(".so");
  std::error_code ignored;
  const Path self =
      std::filesystem::canonical(in_library ? own.dli_fname : "/proc/self/exe", ignored);
  return self.parent_path().parent_path() / "lib";
}

}  // namespace

// A program outside an installed tree, such as a test, has the library on its run path.
absl::StatusOr<const void*> LoadPlugin(const char* file, const char* symbol,
                                       std::string_view users) {
  const Path installed = InstalledLibraries() / file;
  void* library = dlopen(Exists(installed) ? installed.c_str() : file, RTLD_NOW | RTLD_LOCAL);
  if (const void* found = library == nullptr ? nullptr : dlsym(library, symbol)) return found;
  return absl::FailedPreconditionError(absl::StrCat(users, " need ", installed.string(),
                                                    ", which cannot be loaded (", dlerror(),
                                                    "); install Tandem's whole folder"));
}

}  // namespace tandem
