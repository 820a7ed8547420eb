// Loads the CUDA back end from a shared library, so that the executables start where NVIDIA's
// driver is absent.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace tandem {

// What the shared library offers. It is built with the executables, so C++ types may cross.
struct Plugin {
  struct Library {
    std::string name;
    // The file that was loaded, or why none was and what to do.
    absl::StatusOr<std::string> path;
  };

  // Is told when a device must take a slower way than it should.
  using Warn = void (*)(const std::string& message);

  // Opens the calling thread's current GPU. That needs only the driver.
  absl::StatusOr<std::unique_ptr<Device>> (*open_device)(Warn warn);
  // Loads all the libraries that a device would otherwise load at their first op.
  std::vector<Library> (*load_libraries)();
};

// The shared library exports a `const Plugin` under this name.
inline constexpr char kPluginSymbol[] = "kTandemPluginV3";

// $TANDEM_CUDA_PLUGIN, or else lib/libtandem_cuda.so in the tree that holds the running executable
// or the C library.
std::string CudaPluginPath();

// The library stays loaded until the process ends.
absl::StatusOr<const Plugin*> LoadCudaPlugin();
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(Plugin::Warn warn);

// Whether this process is meant to have a GPU, whether or not that works: the kernel lets it open
// one or a plug-in is named, and CUDA_VISIBLE_DEVICES does not hide all.
bool IsGpuPresent();

}  // namespace tandem
