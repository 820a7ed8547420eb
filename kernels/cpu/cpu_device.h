// The CPU back end. Its ops run at once, on the calling thread and OpenMP's.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace tandem {

// With 0 threads it takes one for each processor that the process may run on.
std::unique_ptr<Device> NewCpuDevice(int threads);

}  // namespace tandem
