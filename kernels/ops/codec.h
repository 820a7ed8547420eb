// The ops that turn floats into bytes and back.
//
// A format codes independent blocks of kBlock values; the last may be shorter. The size of a block
// depends only on its length, so every block's place is known in advance and a GPU needs no pass to
// find it. For a block of n values a format has
//
//   Bytes(n)                        its size
//   Encode(values, n, seed, out)    writes it, and subtracts from `values` what it will decode to
//   DecodeAdd(in, n, scale, out)    out += scale * the decoded values, with the same bits anywhere
//   Valid(in, n)                    whether DecodeAdd would stay in bounds and add finite values
#pragma once

#include "kernels/ops/casq_format.h"
#include "kernels/ops/float_formats.h"
#include "kernels/ops/int_format.h"
#include "kernels/ops/portable.h"
#include "kernels/ops/qsgd_format.h"
#include "kernels/ops/sign_format.h"
#include "kernels/ops/top_k_format.h"

namespace tandem::ops {

struct Format {
  enum Kind : uint8_t { kRaw, kFp16, kBf16, kQsgd, kTopK, kCasq, kTopKCasq, kInt8, kInt4, kSigns };

  Kind kind = kRaw;
  int bits = 0;
  // For top-k and signs: values kept in a full block.
  int k = 0;
  // See QsgdFormat and CasqFormat.
  float clip = 0;
  int buckets = 0;
  bool pin = false;
  // See SignFormat.
  int phase = 0;

  CasqFormat Casq() const { return {bits, buckets, pin}; }
};

// Returns visit(the format's own struct).
template <typename Visit>
auto VisitFormat(const Format& format, Visit&& visit) {
  switch (format.kind) {
    case Format::kFp16:
      return visit(Fp16Format{});
    case Format::kBf16:
      return visit(Bf16Format{});
    case Format::kQsgd:
      return visit(QsgdFormat{format.bits, format.clip});
    case Format::kTopK:
      return visit(TopKFormat{format.k, format.bits});
    case Format::kCasq:
      return visit(format.Casq());
    case Format::kTopKCasq:
      return visit(TopKCasqFormat{{format.k, 0}, format.Casq()});
    case Format::kInt8:
      return visit(IntFormat<8>{});
    case Format::kInt4:
      return visit(IntFormat<4>{});
    case Format::kSigns:
      return visit(SignFormat{SignFormat::kBlock / format.k, format.phase});
    case Format::kRaw:
      break;
  }
  return visit(RawFormat{});
}

inline int64_t EncodedBytes(const Format& format, int64_t n) {
  return VisitFormat(format, [n]<typename F>(const F& f) {
    const int rest = static_cast<int>(n % F::kBlock);
    return n / F::kBlock * f.Bytes(F::kBlock) + (rest > 0 ? f.Bytes(rest) : 0);
  });
}

// Writes EncodedBytes(format, n) bytes, and leaves in `values` what they fail to carry: the
// residual of error feedback. No value may be beyond kLargestValue.
template <typename F>
struct EncodeAs {
  F format;
  float* values;
  int64_t n;
  uint64_t seed;
  uint8_t* bytes;
  // Where the values start in a longer run, at a multiple of the block. A run gives the same bytes
  // whether it is encoded whole or piece by piece.
  int64_t position = 0;

  TANDEM_OP uint32_t BlockSeed(int64_t index) const {
    return static_cast<uint32_t>(SubSeed(seed, position / F::kBlock + index));
  }
};

// out += scale * the decoded values. The bytes must be valid.
template <typename F>
struct DecodeAddAs {
  F format;
  const uint8_t* bytes;
  int64_t n;
  float scale;
  float* out;
};

// These two are the ops. A back end calls Specialize to get the same op with its format known at
// compile time, whose items are the blocks.
using Encode = EncodeAs<Format>;
using DecodeAdd = DecodeAddAs<Format>;

template <typename Visit>
void Specialize(const Encode& op, Visit&& visit) {
  VisitFormat(op.format, [&]<typename F>(const F& format) {
    visit(EncodeAs<F>{format, op.values, op.n, op.seed, op.bytes, op.position});
  });
}

template <typename Visit>
void Specialize(const DecodeAdd& op, Visit&& visit) {
  VisitFormat(op.format, [&]<typename F>(const F& format) {
    visit(DecodeAddAs<F>{format, op.bytes, op.n, op.scale, op.out});
  });
}

// Where block `index` of n values lies.
struct Block {
  int64_t first;
  int size;
  int64_t byte_offset;
};

template <typename F>
TANDEM_OP Block BlockAt(const F& format, int64_t n, int64_t index) {
  const int64_t first = index * F::kBlock;
  return {first, static_cast<int>(Min<int64_t>(F::kBlock, n - first)),
          index * format.Bytes(F::kBlock)};
}

template <typename F>
TANDEM_OP int64_t Items(const EncodeAs<F>& op) {
  return DivideUp<int64_t>(op.n, F::kBlock);
}

template <typename F>
TANDEM_OP void Apply(const EncodeAs<F>& op, int64_t index) {
  const Block block = BlockAt(op.format, op.n, index);
  op.format.Encode(op.values + block.first, block.size, op.BlockSeed(index),
                   op.bytes + block.byte_offset);
}

template <typename F>
TANDEM_OP int64_t Items(const DecodeAddAs<F>& op) {
  return DivideUp<int64_t>(op.n, F::kBlock);
}

template <typename F>
TANDEM_OP void Apply(const DecodeAddAs<F>& op, int64_t index) {
  const Block block = BlockAt(op.format, op.n, index);
  op.format.DecodeAdd(op.bytes + block.byte_offset, block.size, op.scale, op.out + block.first);
}

}  // namespace tandem::ops
