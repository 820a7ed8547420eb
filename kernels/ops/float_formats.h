// The codecs that keep every value as a float: raw, bf16 and fp16. See codec.h for what a format
// is.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

struct RawFormat {
  static constexpr int kBlock = 1;

  TANDEM_OP int64_t Bytes(int n) const { return int64_t{4} * n; }
  TANDEM_OP void Encode(float* values, int /*n*/, uint32_t /*seed*/, uint8_t* out) const {
    Store(out, *values);
    *values = 0;
  }
  TANDEM_OP void DecodeAdd(const uint8_t* in, int /*n*/, float scale, float* out) const {
    *out += scale * Load<float>(in);
  }
  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const { return IsFinite(Load<float>(in)); }
};

struct Bf16Format {
  static constexpr int kBlock = 1;

  TANDEM_OP static float Widen(const uint8_t* in) { return FromBf16(Load<uint16_t>(in)); }

  TANDEM_OP int64_t Bytes(int n) const { return int64_t{2} * n; }
  TANDEM_OP void Encode(float* values, int /*n*/, uint32_t /*seed*/, uint8_t* out) const {
    const uint16_t rounded = ToBf16(*values);
    Store(out, rounded);
    *values -= FromBf16(rounded);
  }
  TANDEM_OP void DecodeAdd(const uint8_t* in, int /*n*/, float scale, float* out) const {
    *out += scale * Widen(in);
  }
  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const { return IsFinite(Widen(in)); }
};

// A block is an fp32 power of two, then its values divided by that, as IEEE half floats. The power
// puts the largest value just below 2^15, so no magnitude overflows and tiny blocks keep their
// bits.
struct Fp16Format {
  static constexpr int kBlock = 256;

  // Rounds to nearest even. `value` is below 2^15 in magnitude.
  TANDEM_OP static uint32_t Narrow(float value) {
    const uint32_t magnitude = BitsOf(value) & 0x7fffffffU;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    // Adding 0.5 leaves the value in the last bits, in the units of a subnormal half float.
    const uint32_t subnormal = BitsOf(FloatOf(magnitude) + 0.5F) - BitsOf(0.5F);
    return ((BitsOf(value) >> 16) & 0x8000U) | (magnitude < (113U << 23) ? subnormal : normal);
  }
  // The exponent that IEEE keeps for infinities is read as an ordinary one.
  TANDEM_OP static float Widen(uint32_t half) {
    const uint32_t magnitude = half & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + (112U << 23);
    const uint32_t subnormal = BitsOf(FloatOf(BitsOf(0.5F) + magnitude) - 0.5F);
    return FloatOf(((half & 0x8000U) << 16) | (magnitude < 0x400U ? subnormal : normal));
  }

  TANDEM_OP int64_t Bytes(int n) const { return 4 + int64_t{2} * n; }
  template <typename Lanes = SerialLanes>
  TANDEM_OP void Encode(float* __restrict values, int n, uint32_t /*seed*/,
                        uint8_t* __restrict out) const {
    const uint32_t exponent = Max(BitsOf(Lanes::LargestMagnitude(values, n)) >> 23, 15U) - 14;
    const float unit = FloatOf(exponent << 23);
    const float inverse = FloatOf((254 - exponent) << 23);
    if (Lanes::First() == 0) Store(out, unit);
    for (int64_t i = Lanes::First(); i < n; i += Lanes::kStride) {
      const uint32_t half = Narrow(values[i] * inverse);
      Store(out + 4 + 2 * i, static_cast<uint16_t>(half));
      values[i] -= Widen(half) * unit;
    }
  }
  template <typename Lanes = SerialLanes>
  TANDEM_OP void DecodeAdd(const uint8_t* __restrict in, int n, float scale,
                           float* __restrict out) const {
    const auto unit = Load<float>(in);
    for (int64_t i = Lanes::First(); i < n; i += Lanes::kStride) {
      out[i] += scale * (Widen(Load<uint16_t>(in + 4 + 2 * i)) * unit);
    }
  }
  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const {
    return IsFinite(Load<float>(in) * 0x1p17F);
  }
};

}  // namespace tandem::ops
