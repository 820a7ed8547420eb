// The conformance cases for products and convolutions on their own.
#pragma once

#include <vector>

#include "kernels/conformance/table.h"

namespace tandem::conformance {

void AddProductCases(std::vector<Case>& table);

}  // namespace tandem::conformance
