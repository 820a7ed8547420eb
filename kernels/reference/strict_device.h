// A device for tests that is as unforgiving as a GPU, on a machine that has none.
//
// - The host cannot touch its memory: a stray dereference is a segmentation fault.
// - Work runs only when the host waits, and then only the work that the wait depends on. A missing
//   wait or event therefore gives stale data every time.
// - Ops are the plain scalar loops over kernels/ops, so it is also the reference for the others.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace tandem {

std::unique_ptr<Device> NewStrictDevice();

}  // namespace tandem
