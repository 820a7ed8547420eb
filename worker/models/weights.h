// A model's first weights: drawn from a seed, or read from a safetensors file.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/checkpoint/safetensors.h"
#include "kernels/device.h"

namespace tandem {

// `weights` is the flat buffer, on the device.
absl::Status DrawWeights(const Layout& layout, uint64_t seed, Device& device, float* weights);

// Tensors whose names start with one of `skip` stay as they are. Any other that only the model or
// only the file has is an error.
absl::Status LoadWeights(const Layout& layout, const SafetensorsFile& file,
                         absl::Span<const std::string> skip, Device& device, float* weights);

}  // namespace tandem
