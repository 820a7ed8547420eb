// JPEG, through libjpeg-turbo's libjpeg interface, which tells one warning from another.

#include <array>
#include <csetjmp>
#include <cstdio>
#include <utility>
#include <vector>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
// Keeps the formatter from sorting the two.
#include <jerror.h>

#include "common/base/status.h"
#include "worker/data/images/decoders.h"
#include "worker/data/images/orientation.h"

namespace tandem {
namespace {

// Encoders write about ten. Each is a pass over the picture, and may take only a few bytes.
constexpr int kMostScans = 100;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  absl::StatusOr<StoredPicture> Decode(std::string_view file) {
    RETURN_IF_ERROR(Try([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
      end_marker_is_optional_ = !jpeg_has_multiple_scans(&jpeg_) && !jpeg_.arith_code;
    }));
    const int orientation = OrientationIn(App1("Exif"), App1("http://ns.adobe.com/xap/1.0/"));
    ASSIGN_OR_RETURN(Picture picture, Picture::Create(jpeg_.image_height, jpeg_.image_width));
    // libjpeg turns YCCK into CMYK, but neither into RGB.
    const bool cmyk = jpeg_.out_color_space == JCS_CMYK;
    if (!cmyk) jpeg_.out_color_space = JCS_RGB;
    std::vector<uint8_t> inks(cmyk ? 4 * picture.width : 0);
    RETURN_IF_ERROR(Try([&] {
      jpeg_start_decompress(&jpeg_);
      for (int y = 0; y < picture.height; ++y) {
        JSAMPROW row = cmyk ? inks.data() : picture.pixel(y, 0);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        // Adobe's programs store each ink inverted, and Pillow takes every file to do so.
        for (int x = 0; cmyk && x < picture.width; ++x) {
          for (int c = 0; c < 3; ++c)
            picture.pixel(y, x)[c] = ChannelFromInk(255 - inks[4 * x + c], 255 - inks[4 * x + 3]);
        }
      }
    }));
    return StoredPicture{std::move(picture), orientation};
  }

 private:
  // An error leaves `calls` by longjmp, so they must own nothing with a destructor.
  template <typename Calls>
  absl::Status Try(const Calls& calls) {
    if (setjmp(on_error_) == 0) {
      calls();
      return absl::OkStatus();
    }
    if (ran_out_) return Invalid("the file is cut short");
    if (jpeg_.input_scan_number > kMostScans) return Invalid("it has over ", kMostScans, " scans");
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    return Invalid(message.data());
  }

  static JpegReader& Of(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  static void OnError(j_common_ptr jpeg) { std::longjmp(Of(jpeg).on_error_, 1); }

  static void OnProgress(j_common_ptr jpeg) {
    if (Of(jpeg).jpeg_.input_scan_number > kMostScans) OnError(jpeg);
  }

  // A negative level is a warning. After some, libjpeg goes on with pixels that it has made up.
  static void OnMessage(j_common_ptr jpeg, int level) {
    if (level >= 0) return;
    switch (jpeg->err->msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_EXTRANEOUS_DATA:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL:
        return;
      case JWRN_JPEG_EOF:
        Of(jpeg).ran_out_ = true;
        if (Of(jpeg).end_marker_is_optional_) return;
        break;
      default:
        break;
    }
    OnError(jpeg);
  }

  // The first APP1 segment that starts with `name`, or nothing.
  std::string_view App1(std::string_view name) const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(name)) return data;
    }
    return {};
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = OnProgress};
  std::jmp_buf on_error_{};
  // Whether the file ended before its end marker.
  bool ran_out_ = false;
  // In a file of one Huffman-coded scan, libjpeg warns separately if any pixels are missing.
  bool end_marker_is_optional_ = false;
};

}  // namespace

absl::StatusOr<StoredPicture> DecodeJpeg(std::string_view file) {
  return JpegReader().Decode(file);
}

}  // namespace tandem
