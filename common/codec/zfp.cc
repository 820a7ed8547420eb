#include "common/codec/zfp.h"

#include <zfp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>

#include "kernels/ops/portable.h"

namespace tandem {
namespace {

constexpr int64_t kBlock = 64;
constexpr int64_t kGroup = 4096;

int64_t BlockBytes(int bits) { return kBlock * bits / 8; }
int64_t GroupBytes(int bits, int64_t n) { return 4 + ops::DivideUp(n, kBlock) * BlockBytes(bits); }

// Calls visit(first value, values, first byte) for each group.
template <typename Visit>
void ForEachGroup(int bits, int64_t n, const Visit& visit) {
  for (int64_t first = 0; first < n; first += kGroup)
    visit(first, std::min(kGroup, n - first), first / kGroup * GroupBytes(bits, kGroup));
}

// One group in both its forms. libzfp needs whole blocks, and bytes that are aligned.
class Workspace {
 public:
  explicit Workspace(int bits) : bits_(bits) {
    zfp_stream_set_rate(zfp_.get(), bits, zfp_type_float, /*dims=*/3, /*align=*/zfp_false);
  }

  void Encode(const float* values, int64_t n, uint8_t* out) {
    const uint32_t exponent = std::max(ops::BitsOf(ops::LargestMagnitude(values, n)) >> 23, 1U);
    const float inverse = ops::FloatOf((254 - exponent) << 23);
    values_.fill(0);
    // libzfp overflows on a block whose values are all below 2^-97.
    for (int64_t i = 0; i < n; ++i)
      values_[i] = std::abs(values[i] * inverse) < 0x1p-90F ? 0 : values[i] * inverse;
    zfp_stream_rewind(zfp_.get());
    for (int64_t i = 0; i < n; i += kBlock) zfp_encode_block_float_3(zfp_.get(), &values_[i]);
    zfp_stream_flush(zfp_.get());
    ops::Store(out, exponent << 23);
    std::memcpy(out + 4, words_.data(), GroupBytes(bits_, n) - 4);
  }

  void DecodeAdd(const uint8_t* in, int64_t n, float scale, float* out) {
    const auto unit = ops::Load<float>(in);
    std::memcpy(words_.data(), in + 4, GroupBytes(bits_, n) - 4);
    zfp_stream_rewind(zfp_.get());
    for (int64_t i = 0; i < n; i += kBlock) zfp_decode_block_float_3(zfp_.get(), &values_[i]);
    for (int64_t i = 0; i < n; ++i) out[i] += scale * (unit * values_[i]);
  }

 private:
  int bits_;
  std::array<float, kGroup> values_{};
  std::array<uint64_t, kGroup / 2> words_{};
  std::unique_ptr<bitstream, decltype(&stream_close)> stream_{
      stream_open(words_.data(), sizeof(words_)), stream_close};
  std::unique_ptr<zfp_stream, decltype(&zfp_stream_close)> zfp_{zfp_stream_open(stream_.get()),
                                                                zfp_stream_close};
};

}  // namespace

int64_t ZfpFormat::Bytes(int64_t n) const {
  return n / kGroup * GroupBytes(bits, kGroup) +
         (n % kGroup > 0 ? GroupBytes(bits, n % kGroup) : 0);
}

void ZfpFormat::Encode(float* values, int64_t n, uint8_t* out, bool residual) const {
  Workspace workspace(bits);
  ForEachGroup(bits, n, [&](int64_t first, int64_t size, int64_t byte) {
    workspace.Encode(values + first, size, out + byte);
    if (residual) workspace.DecodeAdd(out + byte, size, -1, values + first);
  });
}

void ZfpFormat::DecodeAdd(const uint8_t* in, int64_t n, float scale, float* out) const {
  Workspace workspace(bits);
  ForEachGroup(bits, n, [&](int64_t first, int64_t size, int64_t byte) {
    workspace.DecodeAdd(in + byte, size, scale, out + first);
  });
}

// A block starts with a bit that is set unless all its values are 0, and then with their largest
// exponent. Whatever follows decodes to at most twice that power of two.
bool ZfpFormat::Valid(const uint8_t* in, int64_t n) const {
  bool valid = true;
  ForEachGroup(bits, n, [&](int64_t /*first*/, int64_t size, int64_t byte) {
    valid = valid && ops::IsFinite(ops::Load<float>(in + byte) * 256);
    for (int64_t at = 4; at < GroupBytes(bits, size); at += BlockBytes(bits))
      valid = valid && (ops::Load<uint16_t>(in + byte + at) >> 1 & 0xff) <= 128;
  });
  return valid;
}

}  // namespace tandem
