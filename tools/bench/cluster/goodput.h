// What one bare TCP connection moves between two hosts of a test network.
#pragma once

#include "absl/status/statusor.h"
#include "tools/bench/cluster/network.h"

namespace tandem {

// In bytes a second, one way from host 1 to host 0, over 2 s after 1 s to get going.
absl::StatusOr<double> MeasureGoodput(const Network& network);

}  // namespace tandem
