#include "worker/data/images/read_picture.h"

#include <string>
#include <utility>

#include "common/base/status.h"
#include "worker/data/images/decoders.h"
#include "worker/data/images/orientation.h"

namespace tandem {
namespace {

using Decoder = absl::StatusOr<StoredPicture> (*)(std::string_view);

// Null for a file in none of the formats.
Decoder DecoderFor(std::string_view head) {
  using std::string_view_literals::operator""sv;
  const auto has = [head](size_t offset, std::string_view mark) {
    return offset <= head.size() && head.substr(offset).starts_with(mark);
  };
  if (has(0, "\x89PNG")) return DecodePng;
  if (has(0, "\xff\xd8\xff")) return DecodeJpeg;
  if (has(0, "RIFF") && has(8, "WEBP")) return DecodeWebp;
  // A table may start with "BMI". A bitmap has the size of its header, under 256, at offset 14.
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return DecodeBmp;
  // Classic TIFF and BigTIFF, in either byte order.
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv) || has(0, "II+\0"sv) || has(0, "MM\0+"sv))
    return DecodeTiff;
  return nullptr;
}

}  // namespace

bool LooksLikePicture(std::string_view head) { return DecoderFor(head) != nullptr; }

absl::StatusOr<Picture> ReadPicture(const Path& path, Schema::ImageRules rules) {
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path, 512 << 20));
  if (file.empty()) return Invalid(path.string(), " is empty");
  Decoder decode = DecoderFor(file);
  if (decode == nullptr)
    return Invalid(path.string(), " is not a ", kPictureFormats, " file; convert it or remove it");
  if (rules == Schema::PNG_AND_JPEG && decode == DecodePng) decode = DecodePngOnWhite;
  absl::StatusOr<StoredPicture> stored = decode(file);
  RETURN_IF_ERROR(WithContext("cannot decode " + path.string(), stored.status()));
  return TurnUpright(std::move(stored->picture),
                     rules == Schema::PNG_AND_JPEG ? 1 : stored->orientation);
}

}  // namespace tandem
