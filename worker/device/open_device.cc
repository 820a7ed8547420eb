#include "worker/device/open_device.h"

#include "common/base/status.h"
#include "kernels/conformance/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/plugin.h"
#include "spdlog/spdlog.h"

namespace tandem {

absl::StatusOr<std::unique_ptr<Device>> OpenUncheckedGpu() {
  return OpenCudaDevice([](const std::string& message) { spdlog::warn("{}", message); });
}

absl::StatusOr<std::unique_ptr<Device>> OpenCheckedGpu() {
  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, OpenUncheckedGpu());
  RETURN_IF_ERROR(conformance::SelfCheck(*device, Precision::kFp32, {conformance::Suite::kRounds}));
  return device;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(WorkerConfig::DeviceChoice choice, int threads) {
  if (choice != WorkerConfig::CPU) {
    absl::StatusOr<std::unique_ptr<Device>> cuda = OpenCheckedGpu();
    if (cuda.ok()) return cuda;
    if (choice == WorkerConfig::CUDA) {
      return absl::FailedPreconditionError(
          absl::StrCat("the device is CUDA, but no GPU can be used: ", cuda.status().message()));
    }
    if (IsGpuPresent()) {
      return absl::FailedPreconditionError(
          absl::StrCat("this machine has a GPU, but it cannot be used: ", cuda.status().message(),
                       ". To use the CPU instead, pass --device CPU, or set `device: CPU`"));
    }
    spdlog::info("using the CPU, since no GPU can be used: {}", cuda.status().message());
  }
  return NewCpuDevice(threads);
}

}  // namespace tandem
