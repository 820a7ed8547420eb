// Identifiers that differ from run to run. Training's randomness comes from the job's seed instead.
#pragma once

#include <cstdint>
#include <random>

namespace tandem {

inline uint64_t RandomId() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

}  // namespace tandem
