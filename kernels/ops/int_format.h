// Block-wise int8 and int4: every value is rounded to the nearest multiple of its block's unit. See
// codec.h for what a format is.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

// A block is an fp32 unit, then the codes; code c stands for c - kTop. With 4 bits, byte i holds
// value i in its low half, and the value half a block later in its high half.
template <int kBits>
struct IntFormat {
  static constexpr int kBlock = 128;
  static constexpr int kTop = (1 << (kBits - 1)) - 1;

  TANDEM_OP static float Level(int32_t code) { return static_cast<float>(code - kTop); }

  TANDEM_OP int64_t Bytes(int n) const { return 4 + DivideUp(n * kBits, 8); }

  TANDEM_OP void Encode(float* __restrict values, int n, uint32_t /*seed*/,
                        uint8_t* __restrict out) const {
    constexpr auto kLargest = static_cast<float>(kTop);
    const float unit = LargestMagnitude(values, n) / kLargest;
    const float divisor = unit > 0 ? unit : 1.0F;
    Store(out, unit);
    int32_t codes[kBlock] = {};
    for (int i = 0; i < n; ++i) {
      const float scaled = Min(Max(values[i] / divisor, -kLargest), kLargest);
      codes[i] = static_cast<int32_t>(scaled + (kLargest + 0.5F));
      values[i] -= unit * Level(codes[i]);
    }
    const int bytes = DivideUp(n * kBits, 8);
    for (int i = 0; i < bytes; ++i)
      out[4 + i] = static_cast<uint8_t>(kBits == 8 ? codes[i] : codes[i] | codes[bytes + i] << 4);
  }

  TANDEM_OP void DecodeAdd(const uint8_t* __restrict in, int n, float scale,
                           float* __restrict out) const {
    const auto unit = Load<float>(in);
    const int bytes = DivideUp(n * kBits, 8);
    for (int i = 0; i < bytes; ++i)
      out[i] += scale * (unit * Level(in[4 + i] & ((1 << kBits) - 1)));
    for (int i = bytes; i < n; ++i) out[i] += scale * (unit * Level(in[4 + i - bytes] >> 4));
  }

  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const {
    return IsFinite(Load<float>(in) * 256.0F);
  }
};

}  // namespace tandem::ops
