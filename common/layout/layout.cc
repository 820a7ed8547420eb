#include "common/layout/layout.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/ops/portable.h"
#include "xxhash.h"

namespace tandem {
// A sum of four uniform draws. A logarithm would differ between C libraries, and every member must
// draw the same bits.
float Bell(uint64_t bits) {
  const uint64_t sum =
      (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
  return (static_cast<float>(sum) - 131070) * (0x1p-16F * std::numbers::sqrt3_v<float>);
}

int64_t TensorSize(const Layout::Tensor& tensor) {
  int64_t size = 1;
  for (const int64_t extent : tensor.shape()) size *= extent;
  return size;
}

int64_t ParameterCount(const Layout& layout) {
  int64_t count = 0;
  for (const Layout::Tensor& tensor : layout.tensors())
    count += tensor.statistic() ? 0 : TensorSize(tensor);
  return count;
}

int64_t ValueCount(const Layout& layout) {
  int64_t count = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) count += TensorSize(tensor);
  return count;
}

std::vector<int64_t> TensorOffsets(const Layout& layout) {
  std::vector<int64_t> offsets;
  int64_t parameters = 0;
  int64_t statistics = ParameterCount(layout);
  for (const Layout::Tensor& tensor : layout.tensors()) {
    int64_t& next = tensor.statistic() ? statistics : parameters;
    offsets.push_back(std::exchange(next, next + TensorSize(tensor)));
  }
  return offsets;
}

void FillFirstValues(const Layout& layout, uint64_t seed, int64_t offset,
                     absl::Span<float> values) {
  const std::vector<int64_t> starts = TensorOffsets(layout);
  for (int index = 0; index < layout.tensors_size(); ++index) {
    const Layout::Tensor& tensor = layout.tensors(index);
    const int64_t end = std::min(starts[index] + TensorSize(tensor), offset + std::ssize(values));
    for (int64_t i = std::max(starts[index], offset); i < end; ++i) {
      const uint64_t bits = ops::SubSeed(seed, i);
      const float uniform = static_cast<float>(bits >> 40) * 0x1p-24F;
      values[i - offset] = tensor.init_mean() + (2 * uniform - 1) * tensor.init_bound() +
                           Bell(bits) * tensor.init_deviation();
    }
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

uint64_t HashRows(absl::Span<const uint64_t> keys, std::string_view values) {
  uint64_t hash = 0;
  const size_t size = keys.empty() ? 0 : values.size() / keys.size();
  for (size_t i = 0; i < keys.size(); ++i)
    hash += XXH3_64bits_withSeed(&values[i * size], size, keys[i]);
  return hash;
}

std::string HashText(uint64_t hash) { return absl::StrCat(absl::Hex(hash, absl::kZeroPad16)); }

}  // namespace tandem
