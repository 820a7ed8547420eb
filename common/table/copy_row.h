// Copies a row of a table. Rows are so short that a call of memcpy costs more than the copying.
#pragma once

#include <cstddef>
#include <cstring>

namespace tandem {

inline void CopyRow(const float* from, size_t width, float* to) {
  constexpr size_t kRun = 8;
  if (width < kRun) {
    for (size_t i = 0; i < kRun; ++i) {
      if (i < width) to[i] = from[i];
    }
    return;
  }
  for (size_t i = 0; i + kRun < width; i += kRun)
    std::memcpy(to + i, from + i, sizeof(float) * kRun);
  std::memcpy(to + width - kRun, from + width - kRun, sizeof(float) * kRun);
}

}  // namespace tandem
