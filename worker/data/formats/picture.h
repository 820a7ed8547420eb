// Decodes PNG and JPEG files, and fits them to one size.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

struct Picture {
  int height = 0;
  int width = 0;
  // Red, green and blue for each pixel. What was transparent is white.
  std::vector<uint8_t> rgb;
};

bool LooksLikePicture(std::string_view head);
// By its contents, whatever its name. Of at most 100 million pixels.
absl::StatusOr<Picture> ReadPicture(const Path& path);

// Scales the picture to cover height x width, and cuts out the middle. The result is channels
// first.
std::vector<uint8_t> Fit(const Picture& picture, int height, int width);

}  // namespace tandem
