// A model's first weights: drawn from a seed, or read from a safetensors file.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/checkpoint/safetensors.h"
#include "kernels/device.h"
#include "worker/nn/model.h"

namespace tandem {

// Takes the values from that offset in the flat buffer on.
using WeightSink = std::function<absl::Status(int64_t, absl::Span<const float>)>;
// One for a whole flat buffer on the device.
WeightSink CopyingTo(Device& device, float* weights);

absl::Status DrawWeights(const Layout& layout, uint64_t seed, const WeightSink& sink);

// Tensors whose names start with one of `skip` stay as they are. Any other that only the model or
// only the file has is an error.
absl::Status LoadWeights(const Layout& layout, const SafetensorsFile& file,
                         absl::Span<const std::string> skip, const WeightSink& sink);

// Reads all of a model's frozen weights, which must be all that the file has.
absl::Status LoadFrozenWeights(const FrozenWeights& frozen, const SafetensorsFile& file,
                               Device& device);
// The smallest type that holds the file's matrices exactly.
ops::DType FrozenTypeOf(const SafetensorsFile& file);

}  // namespace tandem
