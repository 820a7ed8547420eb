// A model as one flat buffer: its size, its first values and its hash. Each is defined piece by
// piece, so a member that holds only some chunks gets the same results as one that holds all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "proto/plan.pb.h"

namespace tandem {

inline constexpr int64_t kMostParameters = int64_t{1} << 33;

// Chunks start at multiples of this, which are also the codecs' and the hash's block boundaries.
// Among the statistics they are counted from the first statistic.
inline constexpr int kChunkAlignment = 4096;

int64_t TensorSize(const Layout::Tensor& tensor);
// The values that are trained, and all the values: those and then the statistics.
int64_t ParameterCount(const Layout& layout);
int64_t ValueCount(const Layout& layout);
// Where each tensor starts in the flat buffer.
std::vector<int64_t> TensorOffsets(const Layout& layout);

// A nearly normal draw from random bits.
float Bell(uint64_t bits);

// Writes the first values of the parameters from `offset` on. Every member draws them from the
// seed, so a job never sends a dense copy of the model to get started.
void FillFirstValues(const Layout& layout, uint64_t seed, int64_t offset, absl::Span<float> values);

// The hash of the parameters from `offset` on, where a chunk may start. A model's hash is the
// sum of its parts' hashes, however it was cut.
uint64_t HashParameters(int64_t offset, absl::Span<const float> values);
// What some rows of its table add to that.
uint64_t HashRows(absl::Span<const uint64_t> keys, std::string_view values);
std::string HashText(uint64_t hash);

}  // namespace tandem
