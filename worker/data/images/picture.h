// A decoded image, and the arithmetic on pixels that several decoders share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tandem {

struct Picture {
  // All black. It fails as CheckSize does.
  static absl::StatusOr<Picture> Create(int64_t height, int64_t width);
  // Refuses an empty picture, and one of over 100 million pixels.
  static absl::Status CheckSize(int64_t height, int64_t width);

  int64_t area() const { return int64_t{height} * width; }
  uint8_t* pixel(size_t y, size_t x) { return &rgb[3 * (y * width + x)]; }
  const uint8_t* pixel(size_t y, size_t x) const { return &rgb[3 * (y * width + x)]; }

  int height = 0;
  int width = 0;
  // Red, green and blue for each pixel, row by row from the top.
  std::vector<uint8_t> rgb;
};

// Red, green or blue from the amounts of the opposite ink and of black, as Pillow converts CMYK.
inline uint8_t ChannelFromInk(int ink, int black) {
  return static_cast<uint8_t>(((255 - ink) * (255 - black) + 127) / 255);
}

}  // namespace tandem
