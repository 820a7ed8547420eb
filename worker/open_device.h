// Opens the device that a worker's config asks for.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "proto/daemon.pb.h"

namespace tandem {

// A GPU is used only after it has agreed with the CPU on the conformance table. CUDA never falls
// back; AUTO logs why it did.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(WorkerConfig::DeviceChoice choice, int threads);

}  // namespace tandem
