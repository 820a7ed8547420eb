// BMP, through Boost.GIL. Its reader trusts the file, and misreads the palette and the direction of
// rows under some headers. So what it has parsed is checked and corrected before it reads a pixel.

#include <algorithm>
#include <array>
#include <bit>
#include <boost/gil/extension/io/bmp/read.hpp>
#include <cstdio>
#include <ios>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "worker/data/images/decoders.h"

namespace tandem {
namespace {

namespace gil = boost::gil;
using BmpCompression = gil::bmp_compression;
using BmpInfo = gil::image_read_info<gil::bmp_tag>;

// What GIL reads from. Its own devices return garbage beyond the end, where this one throws.
class BmpDevice {
 public:
  explicit BmpDevice(std::string_view bytes) : bytes_(bytes) {}

  void read(gil::byte_t* out, size_t size) { std::ranges::copy(Take(size), out); }
  uint8_t read_uint8() { return Take(1)[0]; }
  uint16_t read_uint16() {
    const uint8_t low = read_uint8();
    return low | read_uint8() << 8;
  }
  uint32_t read_uint32() {
    const uint16_t low = read_uint16();
    return low | uint32_t{read_uint16()} << 16;
  }
  void seek(int64_t offset, int whence = SEEK_SET) {
    at_ = offset + (whence == SEEK_CUR ? at_ : 0);
  }

  std::string_view Take(size_t size) {
    if (at_ > bytes_.size() || size > bytes_.size() - at_)
      throw std::ios_base::failure("the file is cut short");
    at_ += size;
    return bytes_.substr(at_ - size, size);
  }

 private:
  std::string_view bytes_;
  size_t at_ = 0;
};

using BmpReader = gil::reader<BmpDevice, gil::bmp_tag,
                              gil::detail::read_and_convert<gil::default_color_converter>>;

constexpr int kBmpMasksOffset = 54;

bool HasRuns(const BmpInfo& info) {
  return (info._compression == BmpCompression::_rle8 && info._bits_per_pixel == 8) ||
         (info._compression == BmpCompression::_rle4 && info._bits_per_pixel == 4);
}

// GIL writes beyond its row for a literal run that is too long, and fills in skipped pixels from
// the row before. So the runs must cover each row.
absl::Status CheckRuns(BmpDevice device, const BmpInfo& info, int64_t height) {
  device.seek(info._offset);
  for (int64_t y = 0, x = 0; y < height;) {
    const int repeats = device.read_uint8();
    const int code = device.read_uint8();
    if (repeats > 0) {
      x += repeats;
    } else if (code > 2) {
      x += code;
      if (x > info._width) return Invalid("a run goes beyond the end of row ", y + 1);
      device.Take((code * info._bits_per_pixel + 15) / 16 * size_t{2});
    } else if (code == 2 || x < info._width || (code == 1 && y + 1 < height)) {
      return Invalid("its runs leave out pixels of row ", y + 1, "; save it without compression");
    } else {
      ++y;
      x = 0;
    }
  }
  return absl::OkStatus();
}

absl::Status CheckBmpLayout(BmpDevice device, const BmpInfo& info, int64_t height) {
  const int bits = info._bits_per_pixel;
  RETURN_IF_ERROR(Picture::CheckSize(height, info._width));
  if (HasRuns(info)) return CheckRuns(device, info, height);
  const bool direct = bits == 16 || bits == 32;
  if (!(info._compression == BmpCompression::_rgb &&
        (direct || bits == 1 || bits == 4 || bits == 8 || bits == 24)) &&
      !(info._compression == BmpCompression::_bitfield && direct)) {
    return Invalid("BMP with ", bits, " bits a pixel and compression ", info._compression,
                   " is not supported");
  }
  device.seek(info._offset);
  device.Take((int64_t{info._width} * bits + 31) / 32 * 4 * height);
  return absl::OkStatus();
}

// The palette with all 256 entries, of four bytes each, so that no index lies outside it.
std::string WholePalette(BmpDevice device, const BmpInfo& info) {
  const uint32_t most = 1U << info._bits_per_pixel;
  const uint32_t entries = info._num_colors == 0 ? most : std::min(info._num_colors, most);
  const size_t entry_size = info._header_size == gil::bmp_header_size::_os2_info_size ? 3 : 4;
  std::string palette(size_t{4} * 256, '\0');
  device.seek(int64_t{gil::bmp_header_size::_size} + info._header_size);
  for (size_t i = 0; i < entries; ++i) device.Take(entry_size).copy(&palette[4 * i], 3);
  return palette;
}

// GIL reads a byte beyond each pixel of 4 bits, and so beyond a row that has no padding. This
// appends the rows to `file` with 8 more pixels each, and points `info` at those.
void WidenRows(BmpDevice device, int64_t height, BmpInfo& info, std::string& file) {
  device.seek(info._offset);
  info._offset = file.size();
  for (int64_t row = 0; row < height; ++row)
    file.append(device.Take((int64_t{info._width} + 7) / 8 * 4)).append(4, '\0');
  info._width += 8;
}

// Where one of red, green and blue lies in the pixel that GIL gives.
struct BmpChannel {
  int index;
  // GIL puts a narrower value into the high bits of the byte, so its white would be grey.
  int bits;
};

absl::StatusOr<std::array<BmpChannel, 3>> BmpChannels(BmpDevice device, const BmpInfo& info) {
  const int bits = info._bits_per_pixel == 16 ? 5 : 8;
  std::array<BmpChannel, 3> channels = {{{0, bits}, {1, bits}, {2, bits}}};
  if (info._compression != BmpCompression::_bitfield) return channels;
  device.seek(kBmpMasksOffset);
  const std::array masks = {device.read_uint32(), device.read_uint32(), device.read_uint32()};
  if (info._bits_per_pixel == 32 && masks == std::array<uint32_t, 3>{}) return channels;
  for (int c = 0; c < 3; ++c) {
    const int shift = std::countr_zero(masks[c]);
    const int width = std::popcount(masks[c]);
    if (width < 1 || width > 8 || std::countr_one(masks[c] >> shift) != width ||
        shift + width > info._bits_per_pixel ||
        (info._bits_per_pixel == 32 && (width != 8 || shift % 8 != 0))) {
      return Invalid("its colour mask 0x", absl::Hex(masks[c]), " is not supported");
    }
    channels[c].bits = width;
    // GIL takes the four bytes for blue, green, red and alpha, whatever the masks say.
    if (info._bits_per_pixel == 32) channels[c].index = std::array{2, 1, 0, 3}[shift / 8];
  }
  return channels;
}

absl::StatusOr<StoredPicture> DecodeBmpOrThrow(std::string_view file) {
  const BmpDevice device(file);
  BmpReader reader(device, gil::image_read_settings<gil::bmp_tag>());
  BmpInfo& info = reader._info;
  const bool top_down = info._top_down || info._height < 0;
  const int64_t height = std::abs(int64_t{info._height});
  RETURN_IF_ERROR(CheckBmpLayout(device, info, height));
  ASSIGN_OR_RETURN(const auto channels, BmpChannels(device, info));
  info._height = static_cast<int32_t>(top_down ? -height : height);
  reader._settings._dim.y = height;
  const int64_t width = info._width;

  // GIL reads the masks or the palette from where its device stands.
  std::string with_palette;
  reader._io_dev.seek(kBmpMasksOffset);
  if (info._bits_per_pixel <= 8) {
    with_palette = absl::StrCat(file, WholePalette(device, info));
    if (info._bits_per_pixel == 4 && !HasRuns(info)) WidenRows(device, height, info, with_palette);
    reader._io_dev = BmpDevice(with_palette);
    reader._io_dev.seek(std::ssize(file));
    info._header_size = gil::bmp_header_size::_win32_info_size;
    info._num_colors = 256;
  }
  gil::rgba8_image_t image(width, height);
  reader.apply(gil::view(image));

  ASSIGN_OR_RETURN(Picture picture, Picture::Create(height, width));
  const gil::rgba8_pixel_t* pixels = gil::view(image).row_begin(0);
  for (int c = 0; c < 3; ++c) {
    const auto [index, bits] = channels[c];
    std::array<uint8_t, 256> full_range{};
    for (int value = 0; value < 256; ++value)
      full_range[value] = static_cast<uint8_t>((value >> (8 - bits)) * 255 / ((1 << bits) - 1));
    for (int64_t i = 0; i < picture.area(); ++i)
      picture.rgb[3 * i + c] = full_range[pixels[i][index]];
  }
  return StoredPicture{std::move(picture)};
}

}  // namespace

absl::StatusOr<StoredPicture> DecodeBmp(std::string_view file) {
  try {
    return DecodeBmpOrThrow(file);
  } catch (const std::ios_base::failure& failure) {
    return Invalid(absl::StripSuffix(failure.what(), ": iostream error"));
  }
}

}  // namespace tandem
