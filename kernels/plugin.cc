#include "kernels/plugin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace tandem {
namespace {

constexpr char kPluginVariable[] = "TANDEM_CUDA_PLUGIN";

// A scheduler or a container may show the files of GPUs that it does not let a process open.
bool CanOpenGpuFile() {
  for (int number = 0; number < 64; ++number) {
    const int file = open(absl::StrCat("/dev/nvidia", number).c_str(), O_RDONLY | O_CLOEXEC);
    if (file >= 0) return close(file) == 0;
  }
  // WSL has no such files, and mounts the Windows driver's library.
  return access("/usr/lib/wsl/lib/libcuda.so.1", R_OK) == 0;
}

}  // namespace

std::string CudaPluginPath() {
  if (const char* named = std::getenv(kPluginVariable)) return named;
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

absl::StatusOr<const Plugin*> LoadCudaPlugin() {
  const std::string path = CudaPluginPath();
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    return absl::NotFoundError(absl::StrCat(
        path,
        " is missing, since Tandem was built without GPU support; build it with TANDEM_CUDA=1"));
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* plugin = library == nullptr ? nullptr : dlsym(library, kPluginSymbol);
  if (plugin == nullptr)
    return absl::FailedPreconditionError(absl::StrCat("cannot load ", path, ": ", dlerror()));
  return static_cast<const Plugin*>(plugin);
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(Plugin::Warn warn) {
  const absl::StatusOr<const Plugin*> plugin = LoadCudaPlugin();
  return plugin.ok() ? (*plugin)->open_device(warn) : plugin.status();
}

bool IsGpuPresent() {
  if (const char* given = std::getenv("CUDA_VISIBLE_DEVICES")) {
    // Slurm sets the last for a job that asked for no GPU.
    const std::string_view visible = given;
    if (visible.empty() || visible.starts_with('-') || visible == "NoDevFiles") return false;
  }
  return std::getenv(kPluginVariable) != nullptr || CanOpenGpuFile();
}

}  // namespace tandem
