// PNG, through libpng.

#include <png.h>

#include <algorithm>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "worker/data/images/decoders.h"
#include "worker/data/images/orientation.h"

namespace tandem {
namespace {

// ImageMagick writes EXIF as text: an empty line, a name, a length, and lines of hexadecimal.
std::string ExifFromRawProfile(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, absl::MaxSplits('\n', 3));
  std::string exif;
  return absl::HexStringToBytes(absl::StrReplaceAll(parts.back(), {{"\n", ""}}), &exif) ? exif : "";
}

class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<StoredPicture> Decode() {
    if (info_ == nullptr) return absl::ResourceExhaustedError("libpng is out of memory");
    png_set_read_fn(png_, this, OnRead);
    // Compressed text could otherwise expand to gigabytes. Chunks beyond these limits are skipped.
    png_set_chunk_malloc_max(png_, 1 << 20);
    png_set_chunk_cache_max(png_, 256);
    RETURN_IF_ERROR(Try([&] { png_read_info(png_, info_); }));
    ASSIGN_OR_RETURN(Picture picture, Picture::Create(png_get_image_height(png_, info_),
                                                      png_get_image_width(png_, info_)));
    RETURN_IF_ERROR(Try([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      for (int pass = 0; pass < passes; ++pass) {
        for (int y = 0; y < picture.height; ++y) png_read_row(png_, picture.pixel(y, 0), nullptr);
      }
    }));
    // Metadata may follow the pixels, which are whole whatever is wrong with it.
    Try([&] { png_read_end(png_, info_); }).IgnoreError();
    return StoredPicture{std::move(picture), Orientation()};
  }

 private:
  // libpng leaves `calls` by longjmp on an error, so they must own nothing with a destructor.
  template <typename Calls>
  absl::Status Try(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) return Invalid(error_);
    calls();
    return absl::OkStatus();
  }

  static void OnError(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void OnRead(png_structp png, png_bytep bytes, size_t size) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "the file is cut short");
    std::ranges::copy(unread.substr(0, size), bytes);
    unread.remove_prefix(size);
  }

  int Orientation() const {
    std::string exif;
    std::string_view xmp;
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (int i = 0; i < count; ++i) {
      const std::string_view key = texts[i].key;
      if (key == "Raw profile type exif") exif = ExifFromRawProfile(texts[i].text);
      if (key == "XML:com.adobe.xmp") xmp = texts[i].text;
    }
    png_bytep chunk = nullptr;
    png_uint_32 size = 0;
    if (png_get_eXIf_1(png_, info_, &size, &chunk) != 0) exif.assign(chunk, chunk + size);
    return OrientationIn(exif, xmp);
  }

  std::string_view unread_;
  std::string error_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

absl::StatusOr<StoredPicture> DecodePng(std::string_view file) { return PngReader(file).Decode(); }

absl::StatusOr<StoredPicture> DecodePngOnWhite(std::string_view file) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const absl::Cleanup release = [&png] { png_image_free(&png); };
  if (png_image_begin_read_from_memory(&png, file.data(), file.size()) == 0)
    return Invalid(png.message);
  ASSIGN_OR_RETURN(Picture picture, Picture::Create(png.height, png.width));
  std::ranges::fill(picture.rgb, 255);
  png.format = PNG_FORMAT_RGB;
  // Otherwise 16-bit files are taken for linear light, and come out brighter than their 8-bit
  // twins.
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  if (png_image_finish_read(&png, nullptr, picture.rgb.data(), 0, nullptr) == 0)
    return Invalid(png.message);
  return StoredPicture{std::move(picture)};
}

}  // namespace tandem
