#include "common/codec/entropy.h"

#define ZLIB_CONST
#include <zlib.h>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "common/base/status.h"

namespace tandem {
namespace {

// Raw deflate, with no header or checksum.
constexpr int kWindowBits = -15;

// Calls visit(offset, size) for one part of each block: 0 is the table, and the others the planes.
void ForEachPiece(const ops::CasqFormat& format, int64_t n, int part,
                  absl::FunctionRef<void(int64_t, int)> visit) {
  for (int64_t index = 0; index * ops::CasqFormat::kBlock < n; ++index) {
    const ops::Block block = ops::BlockAt(format, n, index);
    const int table = format.TableBytes(block.size);
    const int plane = ops::CasqFormat::PlaneBytes(block.size);
    visit(block.byte_offset + (part == 0 ? 0 : table + (part - 1) * plane),
          part == 0 ? table : plane);
  }
}

}  // namespace

std::string Deflate(const ops::CasqFormat& format, std::string_view bytes, int64_t n) {
  z_stream stream{};
  CHECK_EQ(deflateInit2(&stream, 1, Z_DEFLATED, kWindowBits, 8, Z_HUFFMAN_ONLY), Z_OK);
  std::string payload(deflateBound(&stream, bytes.size()) + 64, '\0');
  stream.next_out = reinterpret_cast<Bytef*>(payload.data());
  stream.avail_out = payload.size();
  for (int part = 0; part <= format.bits; ++part) {
    ForEachPiece(format, n, part, [&](int64_t offset, int size) {
      stream.next_in = reinterpret_cast<const Bytef*>(&bytes[offset]);
      stream.avail_in = size;
      deflate(&stream, Z_NO_FLUSH);
    });
    deflate(&stream, part < format.bits ? Z_BLOCK : Z_FINISH);
  }
  payload.resize(n > 0 ? stream.total_out : 0);
  deflateEnd(&stream);
  return payload;
}

absl::StatusOr<std::string> Inflate(const ops::CasqFormat& format, std::string_view payload,
                                    int64_t n, int64_t size) {
  z_stream stream{};
  CHECK_EQ(inflateInit2(&stream, kWindowBits), Z_OK);
  std::string parts(size, '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(payload.data());
  stream.avail_in = payload.size();
  stream.next_out = reinterpret_cast<Bytef*>(parts.data());
  stream.avail_out = size;
  const bool whole =
      inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0 && stream.avail_out == 0;
  inflateEnd(&stream);
  if (!whole)
    return Invalid("the entropy-coded payload is damaged, or does not hold ", size, " bytes");

  std::string bytes(size, '\0');
  size_t next = 0;
  for (int part = 0; part <= format.bits; ++part) {
    ForEachPiece(format, n, part, [&](int64_t offset, int length) {
      next += parts.copy(&bytes[offset], length, next);
    });
  }
  return bytes;
}

}  // namespace tandem
