// Block top-k: only the values of largest magnitude are sent, ties going to the lower index. See
// codec.h for what a format is.
#pragma once

#include "kernels/ops/bit_stream.h"
#include "kernels/ops/casq_format.h"
#include "kernels/ops/portable.h"

namespace tandem::ops {

// The plain way to select: bisect for the magnitude of the last value kept.
template <typename F>
TANDEM_OP void SelectAndPack(const F& format, float* values, int n, uint32_t seed, uint8_t* out) {
  const int kept = format.Kept(n);
  int32_t threshold = 0;
  for (int32_t bit = 1 << 30; bit > 0; bit >>= 1) {
    int count = 0;
    for (int i = 0; i < n; ++i) count += MagnitudeKey(values[i]) >= (threshold | bit) ? 1 : 0;
    if (count >= kept) threshold |= bit;
  }
  int ties = kept;
  for (int i = 0; i < n; ++i) ties -= MagnitudeKey(values[i]) > threshold ? 1 : 0;
  int32_t indices[F::kBlock] = {};
  for (int i = 0, e = 0; i < n; ++i) {
    const int32_t key = MagnitudeKey(values[i]);
    if (key > threshold || (key == threshold && ties-- > 0)) indices[e++] = i;
  }
  format.Pack(values, n, indices, seed, out);
}

// A block that keeps k of n values is
//
//   fp32 base, fp32 step    level j has the magnitude base + j * step
//   a bitmap                entry e sets bit e + (index >> low)
//   k fields                the index's `low` last bits, then the sign, then the level
//
// where low = floor(log2(n / k)). That is Elias-Fano coding: it takes about 2 + log2(n / k) bits an
// index, within a bit of the entropy, and its size does not depend on the data. With 32 bits a
// field holds the value itself in place of sign and level.
struct TopKFormat {
  static constexpr int kBlock = 4096;
  static constexpr int kHeader = 8;
  static constexpr int kExact = 32;

  // Values kept in a full block.
  int k;
  int bits;

  struct Shape {
    int kept;
    int low;
    int bitmap_bytes;
    int field_bytes;

    // The bit of the bitmap that entry e sets, and its field.
    TANDEM_OP int Bit(int e, int index) const { return e + (index >> low); }
    TANDEM_OP uint64_t Field(int index, uint32_t code) const {
      return uint64_t{code} << low | (index & ((1 << low) - 1));
    }
  };

  TANDEM_OP Shape ShapeOf(int n) const {
    const int kept = DivideUp(k * n, kBlock);
    int low = 0;
    while (kept << (low + 1) <= n) ++low;
    return {kept, low, DivideUp(kept + ((n - 1) >> low), 8), DivideUp(kept * (low + bits), 8)};
  }

  TANDEM_OP int64_t Bytes(int n) const {
    const Shape shape = ShapeOf(n);
    return kHeader + shape.bitmap_bytes + shape.field_bytes;
  }

  struct Levels {
    float base;
    float step;
  };

  // One level is the mean magnitude. Two are the means below and above that. More are evenly spaced
  // from the least magnitude to the greatest. The sums are fp64, in which they are exact unless the
  // kept values span five orders of magnitude, so their order does not matter.
  template <typename Lanes = SerialLanes>
  TANDEM_OP Levels FitLevels(const float* values, const int32_t* indices, int kept) const {
    if (bits == kExact) return {0, 0};
    double sum = 0;
    float least = INFINITY;
    float greatest = 0;
    for (int e = Lanes::First(); e < kept; e += Lanes::kStride) {
      const float magnitude = fabsf(values[indices[e]]);
      sum += magnitude;
      least = Min(least, magnitude);
      greatest = Max(greatest, magnitude);
    }
    if (bits > 2) {
      least = -Lanes::Greatest(-least);
      return {least, (Lanes::Greatest(greatest) - least) / static_cast<float>(TopLevel())};
    }
    sum = Lanes::Total(sum);
    const auto mean = static_cast<float>(sum / kept);
    if (bits == 1) return {mean, 0};
    double upper_sum = 0;
    int upper_count = 0;
    for (int e = Lanes::First(); e < kept; e += Lanes::kStride) {
      const float magnitude = fabsf(values[indices[e]]);
      const int upper = magnitude > mean ? 1 : 0;
      upper_sum += magnitude * static_cast<float>(upper);
      upper_count += upper;
    }
    upper_sum = Lanes::Total(upper_sum);
    upper_count = Lanes::Total(upper_count);
    if (upper_count == 0 || upper_count == kept) return {mean, 0};
    const auto base = static_cast<float>((sum - upper_sum) / (kept - upper_count));
    return {base, static_cast<float>(upper_sum / upper_count) - base};
  }

  TANDEM_OP int TopLevel() const { return (1 << (bits - 1)) - 1; }

  TANDEM_OP uint32_t Quantize(const Levels& levels, float value) const {
    if (bits == kExact) return BitsOf(value);
    const float position = levels.step > 0 ? (fabsf(value) - levels.base) / levels.step : 0.0F;
    const float level = Min(Max(position + 0.5F, 0.0F), static_cast<float>(TopLevel()));
    return static_cast<uint32_t>(static_cast<int>(level)) << 1 | BitsOf(value) >> 31;
  }

  TANDEM_OP float Restore(const Levels& levels, uint32_t code) const {
    if (bits == kExact) return FloatOf(code);
    const float magnitude =
        levels.base + levels.step * static_cast<float>(static_cast<int>(code >> 1));
    return FloatOf(BitsOf(magnitude) ^ code << 31);
  }

  // Leaves in `value` what its code fails to carry.
  TANDEM_OP uint32_t TakeCode(const Levels& levels, float& value) const {
    const uint32_t code = Quantize(levels, value);
    value -= Restore(levels, code);
    return code;
  }

  TANDEM_OP int Kept(int n) const { return ShapeOf(n).kept; }

  // Writes all but the header. code(index) gives the last `bits` bits of an entry's field.
  template <typename Code>
  TANDEM_OP void WriteEntries(int n, const int32_t* indices, uint8_t* bitmap, Code&& code) const {
    const Shape shape = ShapeOf(n);
    memset(bitmap, 0, shape.bitmap_bytes);
    BitWriter fields(bitmap + shape.bitmap_bytes);
    for (int e = 0; e < shape.kept; ++e) {
      const int index = indices[e];
      const int bit = shape.Bit(e, index);
      bitmap[bit >> 3] |= static_cast<uint8_t>(1 << (bit & 7));
      fields.Write(shape.Field(index, code(index)), shape.low + bits);
    }
    fields.Finish();
  }

  // Encodes the values at `indices`, which ascend. kernels/cuda/top_k.h has a GPU's way.
  TANDEM_OP void Pack(float* values, int n, const int32_t* indices, uint32_t /*seed*/,
                      uint8_t* out) const {
    const Levels levels = FitLevels(values, indices, Kept(n));
    Store(out, levels);
    WriteEntries(n, indices, out + kHeader,
                 [&](int index) TANDEM_INLINE_LAMBDA { return TakeCode(levels, values[index]); });
  }

  TANDEM_OP void Encode(float* values, int n, uint32_t seed, uint8_t* out) const {
    SelectAndPack(*this, values, n, seed, out);
  }

  // Calls visit(e, index, code) for entry e, which has set that bit of the bitmap.
  template <typename Visit>
  TANDEM_OP void VisitEntry(const uint8_t* bitmap, const Shape& shape, int e, int bit,
                            Visit&& visit) const {
    const int width = shape.low + bits;
    const uint64_t field =
        ReadBits(bitmap + shape.bitmap_bytes, shape.field_bytes, e * width, width);
    visit(e, (bit - e) << shape.low | static_cast<int>(field & ((1U << shape.low) - 1)),
          static_cast<uint32_t>(field >> shape.low));
  }

  // Calls visit(e, index, code) for each entry, and returns whether the bitmap had the right
  // number.
  template <typename Visit>
  TANDEM_OP bool ForEachEntry(const uint8_t* bitmap, int n, Visit&& visit) const {
    const Shape shape = ShapeOf(n);
    int e = 0;
    for (int offset = 0; offset < shape.bitmap_bytes; offset += 8) {
      for (uint64_t word = LoadWord(bitmap, shape.bitmap_bytes, offset); word != 0;
           word &= word - 1, ++e) {
        if (e == shape.kept) return false;
        VisitEntry(bitmap, shape, e, 8 * offset + LowestSetBit(word), visit);
      }
    }
    return e == shape.kept;
  }

  // Whether the entries are all there, ascend, stay in the block, and have codes that pass `check`.
  template <typename Check>
  TANDEM_OP bool EntriesValid(const uint8_t* bitmap, int n, Check&& check) const {
    int last = -1;
    bool valid = true;
    const bool complete = ForEachEntry(bitmap, n, [&](int /*e*/, int index, uint32_t code) {
      valid = valid && index > last && check(code);
      last = index;
    });
    return complete && valid && last < n;
  }

  // Touches only the entries that were sent.
  TANDEM_OP void DecodeAdd(const uint8_t* in, int n, float scale, float* out) const {
    const auto levels = Load<Levels>(in);
    ForEachEntry(in + kHeader, n, [&](int /*e*/, int index, uint32_t code) {
      out[index] += scale * Restore(levels, code);
    });
  }

  TANDEM_OP bool Valid(const uint8_t* in, int n) const {
    const auto levels = Load<Levels>(in);
    return EntriesValid(in + kHeader, n,
                        [&](uint32_t code) { return IsFinite(Restore(levels, code)); });
  }
};

// Top-k's indices with no codes, and then the values that it keeps as one CASQ block.
struct TopKCasqFormat {
  static constexpr int kBlock = TopKFormat::kBlock;

  TopKFormat places;
  CasqFormat casq;

  TANDEM_OP int Kept(int n) const { return places.Kept(n); }
  TANDEM_OP int64_t IndexBytes(int n) const { return places.Bytes(n) - TopKFormat::kHeader; }
  TANDEM_OP int64_t Bytes(int n) const { return IndexBytes(n) + casq.Bytes(Kept(n)); }

  // Writes what follows the indices.
  template <typename Lanes>
  TANDEM_OP void PackValues(float* values, int n, const int32_t* indices, uint32_t seed,
                            CasqFormat::Scratch& scratch, uint8_t* out) const {
    const int kept = Kept(n);
    uint8_t* coded = out + IndexBytes(n);
    casq.Write<Lanes>([=](int e) { return values[indices[e]]; }, kept, seed, scratch, coded);
    for (int e = Lanes::First(); e < kept; e += Lanes::kStride)
      values[indices[e]] -= casq.ValueAt(coded, kept, e);
  }

  TANDEM_OP void Pack(float* values, int n, const int32_t* indices, uint32_t seed,
                      uint8_t* out) const {
    places.WriteEntries(n, indices, out, [](int /*index*/) { return 0U; });
    CasqFormat::Scratch scratch;
    PackValues<SerialLanes>(values, n, indices, seed, scratch, out);
  }

  TANDEM_OP void Encode(float* values, int n, uint32_t seed, uint8_t* out) const {
    SelectAndPack(*this, values, n, seed, out);
  }

  TANDEM_OP void DecodeAdd(const uint8_t* in, int n, float scale, float* out) const {
    const int kept = Kept(n);
    const uint8_t* coded = in + IndexBytes(n);
    places.ForEachEntry(in, n, [&](int e, int index, uint32_t /*code*/) {
      out[index] += scale * casq.ValueAt(coded, kept, e);
    });
  }

  TANDEM_OP bool Valid(const uint8_t* in, int n) const {
    return places.EntriesValid(in, n, [](uint32_t /*code*/) { return true; }) &&
           casq.Valid(in + IndexBytes(n), Kept(n));
  }
};

// A format that keeps some values. A back end may select them its own way, and call Pack.
template <typename F>
concept SparseFormat = requires(const F format) { format.Kept(1); };

}  // namespace tandem::ops
