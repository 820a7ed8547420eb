// This release, and the protocol that its members speak.
#pragma once

namespace tandem {

inline constexpr char kVersion[] = "0.2.0";

// Rises when members must understand something new. All members of a cluster speak the same one.
inline constexpr int kProtocol = 9;

}  // namespace tandem
