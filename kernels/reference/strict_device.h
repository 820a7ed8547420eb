// The device that the others are compared with. It is as unforgiving as a GPU.
//
// - The host cannot touch its memory: a stray dereference is a segmentation fault.
// - Work runs only when the host waits, and then only the work that the wait depends on. A missing
//   wait or event therefore gives stale data every time.
// - Ops are the plain scalar loops over kernels/ops.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace tandem {

std::unique_ptr<Device> NewStrictDevice();

}  // namespace tandem
