// ZFP at a fixed rate, from libzfp, on host memory. The calls are those of a format in
// kernels/ops/codec.h, but take any number of values.
//
// Each group of 4096 values is an fp32 power of two, then its values divided by that, in ZFP's
// blocks of 4 x 4 x 4. In blocks of 4, as for a line of values, the 9 bits that start each block
// would leave little at a low rate.
#pragma once

#include <cstdint>

namespace tandem {

struct ZfpFormat {
  int64_t Bytes(int64_t n) const;
  // Finding the residual takes as long as decoding, so it is optional.
  void Encode(float* values, int64_t n, uint8_t* out, bool residual) const;
  void DecodeAdd(const uint8_t* in, int64_t n, float scale, float* out) const;
  bool Valid(const uint8_t* in, int64_t n) const;

  int bits;
};

}  // namespace tandem
