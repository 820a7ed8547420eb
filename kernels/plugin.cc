#include "kernels/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace tandem {

std::string CudaPluginPath() {
  std::error_code ignored;
  // This code is in an executable in bin/, or in lib/libtandem.so.
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&CudaPluginPath), &own);
  const bool in_library =
      own.dli_fname != nullptr && std::string_view(own.dli_fname).ends_with(".so");
  const std::filesystem::path self =
      std::filesystem::canonical(in_library ? own.dli_fname : "/proc/self/exe", ignored);
  return self.parent_path().parent_path() / "lib" / "libtandem_cuda.so";
}

absl::StatusOr<std::unique_ptr<Device>> LoadDevicePlugin(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    return absl::NotFoundError(
        absl::StrCat(path, " is missing; it is built only where the CUDA toolkit is installed"));
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, kPluginEntry);
  if (entry == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("cannot load ", path, ": ", dlerror()));
  }
  absl::StatusOr<std::unique_ptr<Device>> device;
  reinterpret_cast<PluginEntry>(entry)(&device);
  return device;
}

}  // namespace tandem
