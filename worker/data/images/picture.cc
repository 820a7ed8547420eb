#include "worker/data/images/picture.h"

#include "common/base/status.h"

namespace tandem {

absl::StatusOr<Picture> Picture::Create(int64_t height, int64_t width) {
  RETURN_IF_ERROR(CheckSize(height, width));
  return Picture{static_cast<int>(height), static_cast<int>(width),
                 std::vector<uint8_t>(3 * height * width)};
}

absl::Status Picture::CheckSize(int64_t height, int64_t width) {
  if (height >= 1 && width >= 1 && height <= 100'000'000 / width) return absl::OkStatus();
  return Invalid("its header claims ", width, " x ", height,
                 " pixels; a picture has from 1 to 100 million");
}

}  // namespace tandem
