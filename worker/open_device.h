// Opens the device that a worker's config asks for, and sets it up for a job.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "proto/daemon.pb.h"
#include "proto/job.pb.h"

namespace tandem {

// A GPU is used only after it has agreed with the CPU on the conformance table. CUDA never falls
// back; AUTO logs why it did.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(WorkerConfig::DeviceChoice choice, int threads);

// A lower precision is likewise used only after it has agreed with the CPU's fp32. Otherwise this
// logs why not, and the device computes in fp32.
void UsePrecision(Device& device, const Job& job);

}  // namespace tandem
