// The conformance cases for products and convolutions on their own.
#pragma once

#include <vector>

#include "kernels/conformance/table.h"

namespace tandem::conformance {

// A library may choose Winograd's method, which loses a digit.
inline constexpr double kConvolutionTolerance = 1e-4;

void AddProductCases(std::vector<Case>& table);

}  // namespace tandem::conformance
