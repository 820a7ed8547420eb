#include "worker/open_device.h"

#include "common/base/status.h"
#include "kernels/conformance/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/plugin.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

absl::StatusOr<std::unique_ptr<Device>> OpenCuda() {
  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, LoadDevicePlugin(CudaPluginPath()));
  RETURN_IF_ERROR(conformance::SelfCheck(*device, *NewCpuDevice(1)));
  return device;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(WorkerConfig::DeviceChoice choice, int threads) {
  if (choice != WorkerConfig::CPU) {
    absl::StatusOr<std::unique_ptr<Device>> cuda = OpenCuda();
    if (cuda.ok()) return cuda;
    if (choice == WorkerConfig::CUDA) {
      return absl::FailedPreconditionError(
          absl::StrCat("the device is CUDA, but no GPU can be used: ", cuda.status().message()));
    }
    spdlog::info("using the CPU, since no GPU can be used: {}", cuda.status().message());
  }
  return NewCpuDevice(threads);
}

void UsePrecision(Device& device, const Job& job) {
  const Precision wanted = job.precision() == Job::BF16   ? Precision::kBf16
                           : job.precision() == Job::TF32 ? Precision::kTf32
                                                          : Precision::kFp32;
  if (const absl::Status status = conformance::TryPrecision(device, wanted, *NewCpuDevice(1));
      !status.ok())
    spdlog::warn("computing in fp32, since {}", status.message());
}

}  // namespace tandem
