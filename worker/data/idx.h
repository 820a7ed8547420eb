// Reads IDX files, the format of MNIST: a big-endian header with a type and a shape, then the
// values.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

struct IdxArray {
  std::vector<int64_t> shape;
  // Unsigned bytes stay as they are. Every other type becomes float.
  std::variant<std::vector<uint8_t>, std::vector<float>> values;
};

// Plain or gzip. Memory grows with what the file holds, not with what its header claims.
absl::StatusOr<IdxArray> ReadIdx(const Path& path);

}  // namespace tandem
