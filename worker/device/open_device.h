// Opens the device that a worker's config asks for.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "proto/daemon.pb.h"

namespace tandem {

absl::StatusOr<std::unique_ptr<Device>> OpenUncheckedGpu();
// Returns the GPU once its codecs and optimizers have agreed with the reference.
absl::StatusOr<std::unique_ptr<Device>> OpenCheckedGpu();

// AUTO takes the CPU only where there is no GPU. One that is present and cannot be used is an
// error.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(WorkerConfig::DeviceChoice choice, int threads);

}  // namespace tandem
