// The three uses of a conformance case: comparison, gradient check and timing.
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/conformance/table.h"
#include "kernels/device.h"

namespace tandem::conformance {

// Runs the case on both devices and compares every buffer. A difference is a DataLoss error.
// The caller has set the device's precision.
absl::Status Compare(const Case& test, Device& device, Device& reference);

// Compares an fp32 case's derivatives, if it has any, with central differences of its loss.
absl::Status CheckGradients(const Case& test, Device& device);

// Seconds for one run of the case's ops.
absl::StatusOr<double> Time(const Case& test, Device& device);

// Sets the device to `precision`, and compares the cases of those suites at it, but for the large
// ones. A worker runs this before it trusts a device. The error is Unimplemented if the device has
// no such precision.
absl::Status SelfCheck(Device& device, Precision precision, const Suites& suites);

}  // namespace tandem::conformance
