// WebP, through libwebp. Its decoder of animations reads still pictures too.

#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "common/base/status.h"
#include "worker/data/images/decoders.h"
#include "worker/data/images/orientation.h"

namespace tandem {
namespace {

// A view into the file, or nothing.
std::string_view WebpChunk(const WebPDemuxer* demuxer, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(demuxer, name, 1, &found) == 0) return {};
  const std::string_view chunk(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return chunk;
}

}  // namespace

absl::StatusOr<StoredPicture> DecodeWebp(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0)
    return Invalid("its header is damaged or cut short");
  // The decoder allocates its canvas as soon as it is made.
  RETURN_IF_ERROR(Picture::CheckSize(height, width));
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas;
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (decoder == nullptr || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    return Invalid("the file is damaged or cut short");
  }
  ASSIGN_OR_RETURN(Picture picture, Picture::Create(canvas.canvas_height, canvas.canvas_width));
  for (int64_t i = 0; i < picture.area(); ++i) std::copy_n(&rgba[4 * i], 3, &picture.rgb[3 * i]);
  const WebPDemuxer* demuxer = WebPAnimDecoderGetDemuxer(decoder.get());
  return StoredPicture{std::move(picture),
                       OrientationIn(WebpChunk(demuxer, "EXIF"), WebpChunk(demuxer, "XMP "))};
}

}  // namespace tandem
