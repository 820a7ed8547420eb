#include "worker/data/formats/picture.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"

namespace tandem {
namespace {

constexpr std::string_view kPngMagic = "\x89PNG";

absl::StatusOr<Picture> Blank(int64_t height, int64_t width) {
  if (height < 1 || width < 1 || height * width > 100'000'000) {
    return Invalid("its header claims ", width, " x ", height, " pixels; the limit is 100 million");
  }
  return Picture{static_cast<int>(height), static_cast<int>(width),
                 std::vector<uint8_t>(3 * height * width, 255)};
}

absl::StatusOr<Picture> DecodePng(const std::string& bytes) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const absl::Cleanup release = [&png] { png_image_free(&png); };
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0)
    return Invalid(png.message);
  ASSIGN_OR_RETURN(Picture picture, Blank(png.height, png.width));
  png.format = PNG_FORMAT_RGB;
  // Otherwise 16-bit files are taken for linear light, and come out brighter than their 8-bit
  // twins.
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  if (png_image_finish_read(&png, nullptr, picture.rgb.data(), 0, nullptr) == 0)
    return Invalid(png.message);
  return picture;
}

absl::StatusOr<Picture> DecodeJpeg(const std::string& bytes) {
  const std::unique_ptr<void, void (*)(void*)> jpeg(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  if (tj3DecompressHeader(jpeg.get(), data, bytes.size()) != 0)
    return Invalid(tj3GetErrorStr(jpeg.get()));
  ASSIGN_OR_RETURN(Picture picture, Blank(tj3Get(jpeg.get(), TJPARAM_JPEGHEIGHT),
                                          tj3Get(jpeg.get(), TJPARAM_JPEGWIDTH)));
  if (tj3Decompress8(jpeg.get(), data, bytes.size(), picture.rgb.data(), 0, TJPF_RGB) != 0) {
    return Invalid(tj3GetErrorStr(jpeg.get()));
  }
  return picture;
}

// The source pixels, and their weights, that make one pixel along one axis.
struct Taps {
  int first;
  std::vector<float> weights;
};

// A triangle filter, widened when shrinking so that every source pixel counts.
std::vector<Taps> Filter(int from, int to, double step) {
  std::vector<Taps> all;
  const double radius = std::max(step, 1.0);
  for (int i = 0; i < to; ++i) {
    const double centre = (from - to * step) / 2 + (i + 0.5) * step;
    Taps& taps =
        all.emplace_back(Taps{std::max(static_cast<int>(std::lround(centre - radius)), 0)});
    float sum = 0;
    for (int at = taps.first; at < std::min(static_cast<int>(std::lround(centre + radius)), from);
         ++at) {
      sum += taps.weights.emplace_back(std::max(1 - std::abs(at + 0.5 - centre) / radius, 0.0));
    }
    for (float& weight : taps.weights) weight /= sum;
  }
  return all;
}

}  // namespace

bool LooksLikePicture(std::string_view head) {
  return head.starts_with(kPngMagic) || head.starts_with("\xff\xd8\xff");
}

absl::StatusOr<Picture> ReadPicture(const Path& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, 512 << 20));
  if (!LooksLikePicture(bytes)) return Invalid(path.string(), " is neither PNG nor JPEG");
  absl::StatusOr<Picture> picture =
      bytes.starts_with(kPngMagic) ? DecodePng(bytes) : DecodeJpeg(bytes);
  RETURN_IF_ERROR(WithContext("cannot decode " + path.string(), picture.status()));
  return picture;
}

std::vector<uint8_t> Fit(const Picture& picture, int height, int width) {
  const double step = std::min(static_cast<double>(picture.height) / height,
                               static_cast<double>(picture.width) / width);
  const std::vector<Taps> down = Filter(picture.height, height, step);
  const std::vector<Taps> across = Filter(picture.width, width, step);
  std::vector<uint8_t> planes(size_t{3} * height * width);
  std::vector<float> line(size_t{3} * picture.width);
  for (size_t y = 0; y < down.size(); ++y) {
    std::ranges::fill(line, 0.0F);
    const uint8_t* source = &picture.rgb[down[y].first * line.size()];
    for (const float weight : down[y].weights) {
      for (float& value : line) value += weight * static_cast<float>(*source++);
    }
    for (size_t i = 0; i < 3 * across.size(); ++i) {
      const Taps& taps = across[i / 3];
      float value = 0;
      for (size_t t = 0; t < taps.weights.size(); ++t)
        value += taps.weights[t] * line[3 * (taps.first + t) + i % 3];
      planes[(i % 3 * height + y) * width + i / 3] =
          static_cast<uint8_t>(std::min(std::lround(value), 255L));
    }
  }
  return planes;
}

}  // namespace tandem
