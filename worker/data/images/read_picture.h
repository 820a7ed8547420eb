// Recognises an image file by its contents, and decodes it.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "proto/schema.pb.h"
#include "worker/data/images/picture.h"

namespace tandem {

// For messages.
inline constexpr std::string_view kPictureFormats = "PNG, JPEG, WebP, BMP or TIFF";

// Whether a file that starts with `head` is in one of kPictureFormats.
bool LooksLikePicture(std::string_view head);

// An error names the file. The libraries write nothing to stderr.
absl::StatusOr<Picture> ReadPicture(const Path& path, Schema::ImageRules rules);

}  // namespace tandem
