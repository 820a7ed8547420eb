// Reads and applies the orientation that a camera records beside a picture's pixels.
#pragma once

#include <string_view>

#include "worker/data/images/picture.h"

namespace tandem {

// The orientation in a file's EXIF block, or else in its XMP packet, or else 1. Either may be empty
// or damaged.
int OrientationIn(std::string_view exif, std::string_view xmp);

// Turns and mirrors as EXIF's orientations 2 to 8 ask. Any other value changes nothing.
Picture TurnUpright(Picture stored, int orientation);

}  // namespace tandem
