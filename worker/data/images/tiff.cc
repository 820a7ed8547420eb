// TIFF, through libtiff. Its own conversion to RGBA multiplies by alpha and rounds otherwise than
// Pillow does, so it serves only palettes, YCbCr and grey of under 8 bits.

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "worker/data/images/decoders.h"
#include "worker/data/images/orientation.h"

namespace tandem {
namespace {

// A file in memory, open in libtiff, with the first error that libtiff has reported.
class TiffFile {
 public:
  explicit TiffFile(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), OnError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), OnWarning, this);
    TIFFOpenOptionsSetMaxCumulatedMemAlloc(options.get(), 1 << 30);
    tiff_ = TIFFClientOpenExt(
        "TIFF", "rm", this, OnRead, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
        OnSeek, [](thandle_t) { return 0; },
        [](thandle_t file) -> toff_t { return Of(file).bytes_.size(); }, nullptr, nullptr,
        options.get());
    // A tag that libtiff has refused and gone on without does not harm the pixels.
    if (tiff_ != nullptr) error_.clear();
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() {
    if (tiff_ != nullptr) TIFFClose(tiff_);
  }

  // Null if the file could not be opened.
  TIFF* get() const { return tiff_; }

  // A tag's value, or else its default, or else 0. T must be the tag's type in libtiff.
  template <typename T>
  T Tag(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_, tag, &value);
    return value;
  }

  // Some codecs report an error and still return success.
  absl::Status Check(bool succeeded) const {
    if (succeeded && error_.empty()) return absl::OkStatus();
    return Invalid("the file is damaged or cut short", error_.empty() ? "" : ": ", error_);
  }

 private:
  static TiffFile& Of(void* handle) { return *static_cast<TiffFile*>(handle); }

  static tmsize_t OnRead(thandle_t handle, void* out, tmsize_t size) {
    TiffFile& file = Of(handle);
    if (file.at_ >= file.bytes_.size()) return 0;
    const size_t copied = file.bytes_.copy(static_cast<char*>(out), size, file.at_);
    file.at_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t OnSeek(thandle_t handle, toff_t offset, int whence) {
    TiffFile& file = Of(handle);
    file.at_ = offset + (whence == SEEK_SET   ? 0
                         : whence == SEEK_CUR ? file.at_
                                              : file.bytes_.size());
    return file.at_;
  }

  // Returning 1 keeps libtiff from printing the message.
  static int OnError(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                     va_list arguments) {
    std::array<char, 256> message{};
    std::vsnprintf(message.data(), message.size(), format, arguments);
    if (Of(handle).error_.empty()) Of(handle).error_ = message.data();
    return 1;
  }

  // The codecs of fax and JPEG only warn when their data ends early, and make up the rest.
  static int OnWarning(TIFF* tiff, void* handle, const char* module, const char* format,
                       va_list arguments) {
    const std::string_view codec = module != nullptr ? module : "";
    if (absl::StartsWith(codec, "Fax") || codec == "JPEGLib")
      OnError(tiff, handle, module, format, arguments);
    return 1;
  }

  std::string_view bytes_;
  uint64_t at_ = 0;
  std::string error_;
  TIFF* tiff_ = nullptr;
};

// How a page's samples are stored. A block is a tile, or a strip of whole rows.
struct TiffLayout {
  int64_t height;
  int64_t width;
  int64_t block_height;
  int64_t block_width;
  int photometric;
  int bits;
  int samples;
  // The samples that are not alpha or extra.
  int colours;
  bool planar;
  // Whether the sample after the colours is an alpha that they have been multiplied by.
  bool premultiplied;
};

// 0 for a photometric interpretation that is not supported.
int TiffColours(const TiffFile& file) {
  switch (file.Tag<uint16_t>(TIFFTAG_PHOTOMETRIC)) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_PALETTE:
      return 1;
    case PHOTOMETRIC_RGB:
    case PHOTOMETRIC_YCBCR:
      return 3;
    case PHOTOMETRIC_SEPARATED:
      return file.Tag<uint16_t>(TIFFTAG_INKSET) == INKSET_CMYK ? 4 : 0;
    default:
      return 0;
  }
}

absl::StatusOr<TiffLayout> TiffLayoutOf(const TiffFile& file) {
  TiffLayout layout{.height = file.Tag<uint32_t>(TIFFTAG_IMAGELENGTH),
                    .width = file.Tag<uint32_t>(TIFFTAG_IMAGEWIDTH),
                    .photometric = file.Tag<uint16_t>(TIFFTAG_PHOTOMETRIC),
                    .bits = file.Tag<uint16_t>(TIFFTAG_BITSPERSAMPLE),
                    .samples = file.Tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL),
                    .colours = TiffColours(file),
                    .planar = file.Tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE};
  RETURN_IF_ERROR(Picture::CheckSize(layout.height, layout.width));
  const int format = file.Tag<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  if ((format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) || layout.bits > 16) {
    return Invalid(
        "its samples are signed, floating-point or of over 16 bits, and so have no "
        "fixed range; give such data as a NumPy array");
  }
  uint16_t extras = 0;
  const uint16_t* kinds = nullptr;
  TIFFGetFieldDefaulted(file.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
  const int alphas = layout.samples - layout.colours;
  if (layout.colours == 0 || alphas < 0 || alphas > (layout.colours == 1 ? 1 : 3)) {
    return Invalid("it has ", layout.samples, " samples a pixel and photometric interpretation ",
                   layout.photometric, "; save it as grey, RGB or CMYK");
  }
  layout.premultiplied = alphas > 0 && extras > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA;

  const bool tiled = TIFFIsTiled(file.get()) != 0;
  layout.block_width = tiled ? file.Tag<uint32_t>(TIFFTAG_TILEWIDTH) : layout.width;
  layout.block_height =
      tiled ? file.Tag<uint32_t>(TIFFTAG_TILELENGTH)
            : std::min<int64_t>(file.Tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), layout.height);
  // Tiles are decoded whole, so those far larger than the picture would take time and memory.
  const auto covered = static_cast<double>(std::max(layout.height, layout.block_height)) *
                       static_cast<double>(std::max(layout.width, layout.block_width));
  if (layout.block_height < 1 || layout.block_width < 1 ||
      covered > static_cast<double>(layout.height * layout.width + (1 << 24))) {
    return Invalid("its header claims tiles of ", layout.block_width, " x ", layout.block_height,
                   " pixels, for a picture of ", layout.width, " x ", layout.height);
  }
  return layout;
}

// libtiff takes a block that the header does not list to lie at offset 0, and may decode that.
absl::Status CheckTiffBlocks(TIFF* tiff, size_t file_size) {
  const uint32_t count =
      TIFFIsTiled(tiff) != 0 ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
  for (uint32_t block = 0; block < count; ++block) {
    const uint64_t offset = TIFFGetStrileOffset(tiff, block);
    if (offset == 0 || offset >= file_size) {
      return Invalid("the file is damaged or cut short: strip or tile ", block + 1, " of ", count,
                     " is missing");
    }
  }
  return absl::OkStatus();
}

// The colours of each pixel, and a premultiplied alpha after them, as one byte each. The file's
// samples have 8 or 16 bits.
absl::StatusOr<std::vector<uint8_t>> ReadTiffSamples(const TiffFile& file, const TiffLayout& layout,
                                                     int wanted) {
  TIFF* const tiff = file.get();
  const int stored = layout.planar ? 1 : layout.samples;
  const int sample_size = layout.bits / 8;
  const int64_t row_size = layout.block_width * stored * sample_size;
  // Neither buffer is touched before data has been decoded, so a false header costs no memory.
  const auto block = std::make_unique_for_overwrite<uint8_t[]>(row_size * layout.block_height);
  std::vector<uint8_t> samples;
  for (int64_t top = 0; top < layout.height; top += layout.block_height) {
    const int64_t rows = std::min(layout.block_height, layout.height - top);
    for (int64_t left = 0; left < layout.width; left += layout.block_width) {
      const int64_t columns = std::min(layout.block_width, layout.width - left);
      for (int first = 0; first < wanted; first += stored) {
        const int64_t size = rows * row_size;
        const tmsize_t read =
            TIFFIsTiled(tiff) != 0
                ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, first), block.get(),
                                      row_size * layout.block_height)
                : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, first), block.get(), size);
        RETURN_IF_ERROR(file.Check(read >= size));
        samples.resize((top + rows) * layout.width * wanted);
        // libtiff gives samples in the machine's byte order, so the high byte is the last.
        for (int64_t y = 0; y < rows; ++y) {
          const uint8_t* from = &block[y * row_size + sample_size - 1];
          uint8_t* to = &samples[((top + y) * layout.width + left) * wanted + first];
          for (int64_t x = 0; x < columns; ++x) {
            for (int s = 0; s < std::min(stored, wanted); ++s)
              to[x * wanted + s] = from[(x * stored + s) * sample_size];
          }
        }
      }
    }
  }
  return samples;
}

absl::StatusOr<Picture> ReadTiffDirectly(const TiffFile& file, const TiffLayout& layout) {
  const int wanted = layout.colours + (layout.premultiplied ? 1 : 0);
  ASSIGN_OR_RETURN(std::vector<uint8_t> samples, ReadTiffSamples(file, layout, wanted));
  ASSIGN_OR_RETURN(Picture picture, Picture::Create(layout.height, layout.width));
  for (int64_t i = 0; i < picture.area(); ++i) {
    uint8_t* pixel = &samples[i * wanted];
    for (int c = 0; layout.premultiplied && c < layout.colours; ++c) {
      const int alpha = pixel[layout.colours];
      pixel[c] = static_cast<uint8_t>(alpha == 0 ? 0 : std::min(pixel[c] * 255 / alpha, 255));
    }
    if (layout.photometric == PHOTOMETRIC_MINISWHITE) pixel[0] = 255 - pixel[0];
    for (int c = 0; c < 3; ++c) {
      picture.rgb[3 * i + c] = layout.colours == 4 ? ChannelFromInk(pixel[c], pixel[3])
                                                   : pixel[layout.colours == 3 ? c : 0];
    }
  }
  return picture;
}

absl::StatusOr<Picture> ReadTiffAsRgba(const TiffFile& file, const TiffLayout& layout) {
  constexpr int kStopOnError = 1;
  TIFFRGBAImage image{};
  std::array<char, 1024> reason{};
  if (TIFFRGBAImageBegin(&image, file.get(), kStopOnError, reason.data()) == 0)
    return Invalid(reason.data());
  const absl::Cleanup release = [&image] { TIFFRGBAImageEnd(&image); };
  // As stored, since libtiff can mirror a picture but not turn it.
  image.req_orientation = image.orientation;
  std::vector<uint32_t> rgba(layout.height * layout.width);
  RETURN_IF_ERROR(
      file.Check(TIFFRGBAImageGet(&image, rgba.data(), image.width, image.height) != 0));
  ASSIGN_OR_RETURN(Picture picture, Picture::Create(layout.height, layout.width));
  for (size_t i = 0; i < rgba.size(); ++i) {
    picture.rgb[3 * i] = TIFFGetR(rgba[i]);
    picture.rgb[3 * i + 1] = TIFFGetG(rgba[i]);
    picture.rgb[3 * i + 2] = TIFFGetB(rgba[i]);
  }
  return picture;
}

int TiffOrientation(const TiffFile& file) {
  if (uint16_t tag = 0; TIFFGetField(file.get(), TIFFTAG_ORIENTATION, &tag) != 0) return tag;
  uint32_t size = 0;
  const char* xmp = nullptr;
  if (TIFFGetField(file.get(), TIFFTAG_XMLPACKET, &size, &xmp) == 0) return 1;
  return OrientationIn({}, {xmp, size});
}

}  // namespace

absl::StatusOr<StoredPicture> DecodeTiff(std::string_view file) {
  TiffFile tiff(file);
  RETURN_IF_ERROR(tiff.Check(tiff.get() != nullptr));
  ASSIGN_OR_RETURN(const TiffLayout layout, TiffLayoutOf(tiff));
  RETURN_IF_ERROR(CheckTiffBlocks(tiff.get(), file.size()));
  const bool direct = (layout.bits == 8 || layout.bits == 16) &&
                      layout.photometric != PHOTOMETRIC_PALETTE &&
                      layout.photometric != PHOTOMETRIC_YCBCR;
  ASSIGN_OR_RETURN(Picture picture,
                   direct ? ReadTiffDirectly(tiff, layout) : ReadTiffAsRgba(tiff, layout));
  return StoredPicture{std::move(picture), TiffOrientation(tiff)};
}

}  // namespace tandem
