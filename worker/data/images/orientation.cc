#include "worker/data/images/orientation.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tandem {
namespace {

std::optional<int> ExifOrientation(std::string_view exif) {
  // libexif needs JPEG's prefix, which PNG and WebP files may leave out.
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  if (exif.empty()) return std::nullopt;
  const std::string block = absl::StrCat(kPrefix, absl::StripPrefix(exif, kPrefix));
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (data == nullptr) return std::nullopt;
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()),
                      static_cast<unsigned>(block.size()));
  // The other directories describe the thumbnail.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
    return exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
    return exif_get_slong(entry->data, order);
  return std::nullopt;
}

// XMP has it as an attribute or as an element. Pillow, too, only searches for the text.
std::optional<int> XmpOrientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size())
      return xmp[at + start.size()] - '0';
  }
  return std::nullopt;
}

}  // namespace

int OrientationIn(std::string_view exif, std::string_view xmp) {
  return ExifOrientation(exif).value_or(XmpOrientation(xmp).value_or(1));
}

Picture TurnUpright(Picture stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  // The stored picture is mirrored along either axis, and then transposed.
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirror_y =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transpose = orientation >= 5;
  Picture upright{stored.height, stored.width, std::vector<uint8_t>(stored.rgb.size())};
  if (transpose) std::swap(upright.height, upright.width);
  // Bands of columns keep the rows that a transposition writes in the cache.
  constexpr int kBand = 64;
  for (int left = 0; left < stored.width; left += kBand) {
    for (int y = 0; y < stored.height; ++y) {
      const int to_y = mirror_y ? stored.height - 1 - y : y;
      for (int x = left; x < std::min(left + kBand, stored.width); ++x) {
        const int to_x = mirror_x ? stored.width - 1 - x : x;
        std::copy_n(stored.pixel(y, x), 3,
                    transpose ? upright.pixel(to_x, to_y) : upright.pixel(to_y, to_x));
      }
    }
  }
  return upright;
}

}  // namespace tandem
