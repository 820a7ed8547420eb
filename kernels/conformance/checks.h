// The three uses of a conformance case: comparison, gradient check and timing.
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/conformance/table.h"
#include "kernels/device.h"

namespace tandem::conformance {

// Runs the case on both devices and compares every buffer.
absl::Status Compare(const Case& test, Device& device, Device& reference);

// Compares the case's derivatives, if it has any, with central differences of its loss.
absl::Status CheckGradients(const Case& test, Device& device);

// Seconds for one run of the case's ops.
absl::StatusOr<double> Time(const Case& test, Device& device);

// Compares all but the large cases. A worker runs this before it trusts a GPU.
absl::Status SelfCheck(Device& device, Device& reference);

// Sets the device to `wanted` if it has that, and its products then agree with those of `reference`
// as nearly as the rounding allows. Otherwise it is left at fp32, and the error says why.
absl::Status TryPrecision(Device& device, Precision wanted, Device& reference);

}  // namespace tandem::conformance
