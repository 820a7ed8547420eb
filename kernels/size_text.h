// A size of memory, for an error message.
#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/str_format.h"

namespace tandem {

inline std::string SizeText(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return absl::StrFormat("%.2f GB", size / 1e9);
  return size >= 1e6 ? absl::StrFormat("%.1f MB", size / 1e6) : absl::StrFormat("%d bytes", bytes);
}

}  // namespace tandem
