// Block-wise int8 and int4: every value is rounded to the nearest multiple of its block's unit. See
// codec.h for what a format is.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// A block is an fp32 unit, then the codes; code c stands for c - kTop. With 4 bits, byte i holds
// value i in its low half, and the value half a block later in its high half.
template <int kBits>
struct IntFormat {
  static constexpr int kBlock = 128;
  static constexpr int kTop = (1 << (kBits - 1)) - 1;

  TANDEM_OP static float Level(int32_t code) { return static_cast<float>(code - kTop); }

  TANDEM_OP int64_t Bytes(int n) const { return 4 + DivideUp(n * kBits, 8); }

  template <typename Lanes = SerialLanes>
  TANDEM_OP void Encode(float* __restrict values, int n, uint32_t /*seed*/,
                        uint8_t* __restrict out) const {
    constexpr auto kLargest = static_cast<float>(kTop);
    const float unit = Lanes::LargestMagnitude(values, n) / kLargest;
    const float divisor = unit > 0 ? unit : 1.0F;
    if (Lanes::First() == 0) Store(out, unit);
    const auto take = [&](int i) TANDEM_INLINE_LAMBDA {
      const float scaled = Min(Max(values[i] / divisor, -kLargest), +kLargest);
      const auto code = static_cast<int32_t>(scaled + (kLargest + 0.5F));
      values[i] -= unit * Level(code);
      return code;
    };
    const int bytes = DivideUp(n * kBits, 8);
    ForRow<Lanes>(bytes,
                  [&](int i) TANDEM_INLINE_LAMBDA { out[4 + i] = static_cast<uint8_t>(take(i)); });
    ForRow<Lanes>(n - bytes, [&](int i) TANDEM_INLINE_LAMBDA {
      out[4 + i] |= static_cast<uint8_t>(take(bytes + i) << 4);
    });
  }

  template <typename Lanes = SerialLanes>
  TANDEM_OP void DecodeAdd(const uint8_t* __restrict in, int n, float scale,
                           float* __restrict out) const {
    const auto unit = Load<float>(in);
    const int bytes = DivideUp(n * kBits, 8);
    ForRow<Lanes>(bytes, [&](int i) TANDEM_INLINE_LAMBDA {
      out[i] += scale * (unit * Level(in[4 + i] & ((1 << kBits) - 1)));
    });
    ForRow<Lanes>(n - bytes, [&](int i) TANDEM_INLINE_LAMBDA {
      out[bytes + i] += scale * (unit * Level(in[4 + i] >> 4));
    });
  }

  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const {
    return IsFinite(Load<float>(in) * 256.0F);
  }
};

}  // namespace tandem::ops
