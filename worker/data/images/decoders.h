// One decoder for each format of image file. Each takes a whole file, and gives the pixels of
// Pillow's `convert("RGB")`: alpha is dropped, and gamma and colour profiles are ignored. Samples
// of 16 bits keep their high byte. An error gives the cause, but not the file's name.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "worker/data/images/picture.h"

namespace tandem {

struct StoredPicture {
  // As the file stores it, which may be turned or mirrored.
  Picture picture;
  // The value of EXIF's orientation tag. 1 is upright.
  int orientation = 1;
};

absl::StatusOr<StoredPicture> DecodePng(std::string_view file);
absl::StatusOr<StoredPicture> DecodeJpeg(std::string_view file);
absl::StatusOr<StoredPicture> DecodeBmp(std::string_view file);
// Of an animation, the first frame.
absl::StatusOr<StoredPicture> DecodeWebp(std::string_view file);
// Of several pages, the first.
absl::StatusOr<StoredPicture> DecodeTiff(std::string_view file);

// For Schema::PNG_AND_JPEG: it applies the file's gamma, and makes white what is transparent.
absl::StatusOr<StoredPicture> DecodePngOnWhite(std::string_view file);

}  // namespace tandem
