// Writes and reads fields of up to 56 bits, least significant bit first. Neither touches a byte
// beyond the last field.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

class BitWriter {
 public:
  TANDEM_OP explicit BitWriter(uint8_t* out) : out_(out) {}

  // `value` must fit in `width` bits.
  TANDEM_OP void Write(uint64_t value, int width) {
    pending_ |= value << count_;
    for (count_ += width; count_ >= 8; count_ -= 8, pending_ >>= 8) {
      *out_++ = static_cast<uint8_t>(pending_);
    }
  }

  // Pads the last byte with zeros.
  TANDEM_OP void Finish() {
    if (count_ > 0) *out_ = static_cast<uint8_t>(pending_);
  }

 private:
  uint8_t* out_;
  uint64_t pending_ = 0;
  int count_ = 0;
};

// Up to 8 bytes of data[size] from `offset` on, with zeros past the end.
TANDEM_OP uint64_t LoadWord(const uint8_t* data, int size, int offset) {
  if (offset + 8 <= size) return Load<uint64_t>(data + offset);
  uint64_t word = 0;
  for (int i = size - 1; i >= offset; --i) word = word << 8 | data[i];
  return word;
}

// The field of `width` bits that starts at bit `position` of data[size].
TANDEM_OP uint64_t ReadBits(const uint8_t* data, int size, int position, int width) {
  return (LoadWord(data, size, position >> 3) >> (position & 7)) & ((uint64_t{1} << width) - 1);
}

// `word` is not 0.
TANDEM_OP int LowestSetBit(uint64_t word) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<long long>(word)) - 1;
#else
  return __builtin_ctzll(word);
#endif
}

}  // namespace tandem::ops
