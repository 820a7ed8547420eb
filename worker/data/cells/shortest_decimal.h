// Widens floats as a trip through a CSV file does, so that 0.1f becomes 0.1 and not 0.10000000149.
#pragma once

#include <array>

#include "absl/types/span.h"

namespace tandem {

// Those that a double holds exactly.
inline constexpr std::array<double, 23> kPowersOfTen = {
    1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

// Each double is the shortest decimal number that rounds to its float.
void ShortestDecimals(const float* floats, absl::Span<double> doubles);

}  // namespace tandem
