// QSGD: every value becomes a small signed integer times its block's unit. See codec.h for what a
// format is.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// A block is an fp32 unit, then `bits` bit planes for each 32 values: word p holds bit p of their
// codes. Code c stands for c - Top(), and with one bit for -1 or 1.
//
// Values are rounded at random, as in the paper. The unit, though, is then fitted by least squares.
// At few bits the paper's unbiased unit makes an error larger than the input, and error feedback
// would grow it without bound.
struct QsgdFormat {
  static constexpr int kBlock = 256;
  static constexpr int kGroup = kLanes;

  int bits;
  // If not 0, the top level is at most this many times the block's root mean square.
  float clip;

  // The largest level.
  TANDEM_OP int Top() const { return Max((1 << (bits - 1)) - 1, 1); }
  TANDEM_OP float Level(int32_t code) const {
    return static_cast<float>(code * (bits == 1 ? 2 : 1) - Top());
  }

  TANDEM_OP int64_t Bytes(int n) const { return 4 + int64_t{4} * bits * DivideUp(n, kGroup); }

  template <typename Lanes>
  TANDEM_OP float Range(const float* values, int n) const {
    const float largest = Lanes::LargestMagnitude(values, n);
    if (clip == 0 || largest < 1e-30F) return largest;
    const float squares =
        Lanes::OrderedSum(n, [=](int i) { return values[i] / largest * (values[i] / largest); });
    return largest * Min(clip * sqrtf(squares / static_cast<float>(n)), 1.0F);
  }

  template <typename Lanes = SerialLanes>
  TANDEM_OP void Encode(float* __restrict values, int n, uint32_t seed,
                        uint8_t* __restrict out) const {
    const float largest = Range<Lanes>(values, n);
    const float divisor = largest > 0 ? largest : 1.0F;
    const auto top = static_cast<float>(Top());
    // Sums are kept lane by lane, so that their order is the same at any vector width.
    typename Lanes::template PerLane<float> products = {};
    typename Lanes::template PerLane<float> squares = {};
    typename Lanes::template PerLane<int32_t> codes[kBlock / kGroup] = {};
    for (int first = 0; first < n; first += kGroup) {
      Lanes::Each(Min(+kGroup, n - first), [&](int j) TANDEM_INLINE_LAMBDA {
        const float scaled = values[first + j] / divisor * top;
        const float clipped = Min(Max(scaled, -top), top);
        const auto rounded = static_cast<int32_t>(clipped + top + Uniform(seed, first + j));
        const int32_t sign = scaled > 0 ? 1 : 0;
        const int32_t code = bits == 1 ? sign : Min(rounded, 2 * Top());
        codes[first / kGroup][j] = code;
        products[j] += scaled * Level(code);
        squares[j] += Level(code) * Level(code);
      });
    }
    const float product = Lanes::OrderedTotal(products);
    const float square = Lanes::OrderedTotal(squares);
    const float unit = square > 0 ? largest / top * (product / square) : 0.0F;

    if (Lanes::First() == 0) Store(out, unit);
    for (int first = 0; first < n; first += kGroup) {
      Lanes::Each(Min(+kGroup, n - first), [&](int j) TANDEM_INLINE_LAMBDA {
        values[first + j] -= unit * Level(codes[first / kGroup][j]);
      });
      Lanes::StorePlanes(codes[first / kGroup], bits, out + 4 + first / 8 * bits, 4);
    }
  }

  template <typename Lanes = SerialLanes>
  TANDEM_OP void DecodeAdd(const uint8_t* __restrict in, int n, float scale,
                           float* __restrict out) const {
    const auto unit = Load<float>(in);
    for (int first = 0; first < n; first += kGroup) {
      typename Lanes::template PerLane<uint32_t> codes = {};
      for (int plane = 0; plane < bits; ++plane) {
        const auto word = Load<uint32_t>(in += 4);
        Lanes::Each(kGroup,
                    [&](int j) TANDEM_INLINE_LAMBDA { codes[j] |= ((word >> j) & 1U) << plane; });
      }
      Lanes::Each(Min(+kGroup, n - first), [&](int j) TANDEM_INLINE_LAMBDA {
        out[first + j] += scale * (unit * Level(static_cast<int32_t>(codes[j])));
      });
    }
  }

  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const {
    return IsFinite(Load<float>(in) * 256.0F);
  }
};

}  // namespace tandem::ops
