// This release, and the protocols that its members work with.
#pragma once

#include <algorithm>

namespace tandem {

inline constexpr char kVersion[] = "0.2.0";

// Rises when members must understand something new. 2 brought guests, traces and probes.
inline constexpr int kProtocol = 2;
inline constexpr int kOldestProtocol = 1;

// Members of the first protocol do not say so.
inline int ProtocolOf(int stated) { return std::max(stated, 1); }

}  // namespace tandem
