// The signs of one value in every `stride`. Which values they are follows from the phase, which
// moves on with the rounds. So they need no indices, and the pushes and the reply of a round are
// all for the same ones. See codec.h for what a format is.
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::ops {

// A block is an fp32 magnitude, a byte with the phase, and a bit for each `stride` values.
struct SignFormat {
  static constexpr int kBlock = 4096;
  static constexpr int kHeader = 5;
  static constexpr int kMostStride = 64;

  // A power of two up to kMostStride. The values of a phase are also among those of that phase at
  // any shorter stride.
  int stride;
  // For Encode, and below kMostStride.
  int phase;

  // Each run of kMostStride values is shifted by its own amount, so that a phase does not take
  // whole columns of a matrix. The last entry of a short block may lie beyond it.
  TANDEM_OP int IndexOf(int entry, int in_phase) const {
    const auto first = static_cast<uint32_t>(entry * stride);
    const uint32_t shift = first / kMostStride * 0x9e3779b9U >> 26;
    return static_cast<int>(first + ((in_phase + shift) & (stride - 1)));
  }

  TANDEM_OP int64_t Bytes(int n) const { return kHeader + DivideUp(n, 8 * stride); }

  // Calls visit(bit, index) for the entries of one byte.
  template <typename Visit>
  TANDEM_OP void ForByte(int byte, int in_phase, int n, Visit&& visit) const {
    for (int bit = 0; bit < 8; ++bit) {
      if (const int index = IndexOf(8 * byte + bit, in_phase); index < n) visit(bit, index);
    }
  }

  // The mean magnitude has the least squared error. A zero gets either sign, by the seed.
  template <typename Lanes = SerialLanes>
  TANDEM_OP void Encode(float* __restrict values, int n, uint32_t seed,
                        uint8_t* __restrict out) const {
    int count = DivideUp(n, stride);
    if (IndexOf(count - 1, phase) >= n) --count;
    const float magnitude = Lanes::OrderedSum(count,
                                              [&](int entry) TANDEM_INLINE_LAMBDA {
                                                return fabsf(values[IndexOf(entry, phase)]);
                                              }) /
                            static_cast<float>(Max(count, 1));
    Lanes::Once([&]() TANDEM_INLINE_LAMBDA {
      Store(out, magnitude);
      out[4] = static_cast<uint8_t>(phase);
    });
    ForRow<Lanes>(DivideUp(n, 8 * stride), [&](int byte) TANDEM_INLINE_LAMBDA {
      uint32_t signs = 0;
      ForByte(byte, phase, n, [&](int bit, int index) TANDEM_INLINE_LAMBDA {
        const uint32_t sign =
            (values[index] == 0 ? seed + static_cast<uint32_t>(index) * 0x9e3779b9U
                                : BitsOf(values[index])) >>
            31;
        signs |= sign << bit;
        values[index] -= FloatOf(BitsOf(magnitude) ^ sign << 31);
      });
      out[kHeader + byte] = static_cast<uint8_t>(signs);
    });
  }

  template <typename Lanes = SerialLanes>
  TANDEM_OP void DecodeAdd(const uint8_t* __restrict in, int n, float scale,
                           float* __restrict out) const {
    const uint32_t step = BitsOf(scale * Load<float>(in));
    const int in_phase = in[4];
    ForRow<Lanes>(DivideUp(n, 8 * stride), [&](int byte) TANDEM_INLINE_LAMBDA {
      const uint32_t signs = in[kHeader + byte];
      ForByte(byte, in_phase, n, [&](int bit, int index) TANDEM_INLINE_LAMBDA {
        out[index] += FloatOf(step ^ signs >> bit << 31);
      });
    });
  }

  TANDEM_OP bool Valid(const uint8_t* in, int /*n*/) const { return IsFinite(Load<float>(in)); }
};

}  // namespace tandem::ops
