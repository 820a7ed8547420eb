#include "common/sync/layout.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/ops/portable.h"
#include "xxhash.h"

namespace tandem {

int64_t TensorSize(const Layout::Tensor& tensor) {
  int64_t size = 1;
  for (const int64_t extent : tensor.shape()) size *= extent;
  return size;
}

int64_t ParameterCount(const Layout& layout) {
  int64_t count = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) count += TensorSize(tensor);
  return count;
}

void FillFirstValues(const Layout& layout, uint64_t seed, int64_t offset,
                     absl::Span<float> values) {
  int64_t start = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) {
    const int64_t end = start + TensorSize(tensor);
    for (int64_t i = std::max(start, offset); i < std::min(end, offset + std::ssize(values)); ++i) {
      const float uniform = static_cast<float>(ops::SubSeed(seed, i) >> 40) * 0x1p-24F;
      values[i - offset] = (2 * uniform - 1) * tensor.init_bound();
    }
    start = end;
  }
}

uint64_t HashParameters(int64_t offset, absl::Span<const float> values) {
  uint64_t hash = 0;
  for (size_t first = 0; first < values.size(); first += kChunkAlignment) {
    const absl::Span<const float> block = values.subspan(first, kChunkAlignment);
    hash += XXH3_64bits_withSeed(block.data(), block.size() * sizeof(float), offset + first);
  }
  return hash;
}

std::string HashText(uint64_t hash) { return absl::StrCat(absl::Hex(hash, absl::kZeroPad16)); }

}  // namespace tandem
