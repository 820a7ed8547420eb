// The table's rows for the ops of layers. Most run a layer forward and backward under a loss, so
// that they serve as gradient checks too.
#pragma once

#include <vector>

#include "kernels/conformance/table.h"

namespace tandem::conformance {

void AddLayerCases(std::vector<Case>& table);

}  // namespace tandem::conformance
