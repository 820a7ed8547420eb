// `tandem devices`.

#include <iostream>

#include "kernels/cpu/cpu_device.h"
#include "kernels/plugin.h"
#include "tools/ctl/commands.h"
#include "worker/device/open_device.h"

namespace tandem {

absl::Status ShowDevices(const Flags& /*flags*/) {
  bool complete = true;
  const auto show = [&](std::string_view name, const absl::StatusOr<std::string>& found) {
    complete = complete && found.ok();
    std::cout << name << ": " << (found.ok() ? *found : found.status().message()) << "\n";
  };
  show("CPU", NewCpuDevice(0)->Description());
  const absl::StatusOr<const Plugin*> plugin = LoadCudaPlugin();
  show("GPU plug-in",
       plugin.ok() ? absl::StatusOr<std::string>(CudaPluginPath()) : plugin.status());
  if (plugin.ok()) {
    const absl::StatusOr<std::unique_ptr<Device>> gpu = OpenCheckedGpu();
    show("GPU", gpu.ok() ? absl::StatusOr<std::string>((*gpu)->Description()) : gpu.status());
    for (const Plugin::Library& library : (*plugin)->load_libraries())
      show(library.name, library.path);
  }
  return complete || !IsGpuPresent()
             ? absl::OkStatus()
             : absl::FailedPreconditionError("this machine's GPU cannot run every job; see above");
}

}  // namespace tandem
