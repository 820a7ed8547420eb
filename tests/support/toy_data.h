// Small files with something to learn in them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/file.h"

namespace tandem {

inline constexpr int kToyFeatures = 64;
inline constexpr int kToyClasses = 4;

std::string IdxBytes(uint8_t type, const std::vector<uint32_t>& shape, const std::string& values);

// Writes NAME-images-idx3 and NAME-labels-idx1 into `folder`, and returns the first one's path.
// Each class is noise with a brighter quarter of the pixels.
Path WriteToyData(const Path& folder, const std::string& name, int rows, int seed = 0);

// The text of a job on new toy data in `folder`. Its model has three chunks.
std::string ToyJobText(const Path& folder);

// Likewise, of DeepFM on a CSV file of a number and three categories, the last of which has many
// values.
std::string ToyTableJobText(const Path& folder);

}  // namespace tandem
