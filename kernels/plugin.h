// Loads a back end from a shared library, so that the executables start where its drivers are
// absent.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace tandem {

// lib/libtandem_cuda.so in the tree that holds the running executable, or the C library.
std::string CudaPluginPath();

// The library stays loaded until the process ends.
absl::StatusOr<std::unique_ptr<Device>> LoadDevicePlugin(const std::string& path);

}  // namespace tandem
