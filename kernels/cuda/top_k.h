// The top-k formats on a GPU: a thread block selects, and a warp packs or decodes. The bytes are
// those of kernels/ops/top_k_format.h. Device code.
#pragma once

#include "kernels/cuda/warp_lanes.h"
#include "kernels/ops/top_k_format.h"

namespace tandem::cuda {

// One thread for each bin of the histogram.
inline constexpr int kSelectThreads = 256;

// The shared memory of a selection.
struct Selection {
  // The result, ascending.
  int32_t indices[ops::TopKFormat::kBlock];
  int32_t histogram[kSelectThreads];
  int32_t warp_totals[kSelectThreads / ops::kLanes];
  // The bin in which the last kept value lies, and how many values lie in higher ones.
  int32_t bin;
  int32_t above;
};

// The sum of `own` over the block's earlier threads. A barrier must come between two calls.
__device__ inline int SumBefore(int own, Selection& shared) {
  const int warp = static_cast<int>(threadIdx.x) / ops::kLanes;
  int sum = Warp::RunningTotal(own);
  if (Warp::Lane() == ops::kLanes - 1) shared.warp_totals[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) sum += shared.warp_totals[earlier];
  return sum - own;
}

// Finds the `kept` largest magnitudes of values[n]: a histogram of each digit of the keys in turn
// gives the last key that is kept. Each thread holds a run of neighbouring keys, so sums over the
// threads give ascending positions.
__device__ inline void SelectTopK(const float* values, int n, int kept, Selection& shared) {
  constexpr int kRun = ops::TopKFormat::kBlock / kSelectThreads;
  const int thread = static_cast<int>(threadIdx.x);
  const int first = thread * kRun;
  int32_t keys[kRun];
  if (first + kRun <= n && reinterpret_cast<uintptr_t>(values) % ops::kVectorAlignment == 0) {
#pragma unroll
    for (int j = 0; j < kRun; j += ops::kVectorSize) {
      const auto vector = ops::Read<ops::Floats>(values + first + j);
      for (int i = 0; i < ops::kVectorSize; ++i) keys[j + i] = ops::MagnitudeKey(vector.at[i]);
    }
  } else {
#pragma unroll
    for (int j = 0; j < kRun; ++j)
      keys[j] = first + j < n ? ops::MagnitudeKey(values[first + j]) : -1;
  }

  const int bin = kSelectThreads - 1 - thread;
  shared.histogram[bin] = 0;
  __syncthreads();
  // The digits of the threshold that are known, and how many of the keys that start so are kept.
  int32_t threshold = 0;
  int wanted = kept;
  for (int known = 31; known > 0;) {
    const int shift = ops::Max(known - 8, 0);
    const int width = known - shift;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      if (keys[j] >> known == threshold)
        atomicAdd(&shared.histogram[keys[j] >> shift & ((1 << width) - 1)], 1);
    }
    __syncthreads();
    const int count = shared.histogram[bin];
    shared.histogram[bin] = 0;
    const int above = SumBefore(count, shared);
    if (above < wanted && wanted <= above + count) {
      shared.bin = bin;
      shared.above = above;
    }
    __syncthreads();
    threshold = threshold << width | shared.bin;
    wanted -= shared.above;
    known = shift;
  }

  // One sum counts the larger keys in its low half, and the equal ones in its high half.
  int counts = 0;
#pragma unroll
  for (int j = 0; j < kRun; ++j)
    counts += (keys[j] > threshold ? 1 : 0) + (keys[j] == threshold ? 1 << 16 : 0);
  const int before = SumBefore(counts, shared);
  int ties = before >> 16;
  int position = (before & 0xffff) + ops::Min(ties, wanted);
  // With || and && here, each unrolled copy takes one of the warp's convergence barriers.
  // ptxas 13.0 then spills barriers wrongly, and the lanes of Pack no longer meet.
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const int tie = keys[j] == threshold ? 1 : 0;
    const int taken = (keys[j] > threshold ? 1 : 0) | (tie & (ties < wanted ? 1 : 0));
    if (taken != 0) shared.indices[position] = first + j;
    position += taken;
    ties += tie;
  }
  __syncthreads();
}

// As TopKFormat::WriteEntries. No two lanes write one byte: a byte of the bitmap belongs to its
// first entry, and eight fields fill whole bytes.
template <typename Code>
__device__ void WriteEntries(const ops::TopKFormat& format, int n, const int32_t* indices,
                             uint8_t* bitmap, Code&& code) {
  const ops::TopKFormat::Shape shape = format.ShapeOf(n);
  const auto bit = [&](int e) { return shape.Bit(e, indices[e]); };
  ops::ForRow<Warp>(shape.bitmap_bytes, [&](int i) { bitmap[i] = 0; });
  Warp::Meet();
  ops::ForRow<Warp>(shape.kept, [&](int first) {
    const int byte = bit(first) / 8;
    if (first > 0 && bit(first - 1) / 8 == byte) return;
    int bits = 0;
    for (int e = first; e < shape.kept && bit(e) / 8 == byte; ++e) bits |= 1 << bit(e) % 8;
    bitmap[byte] = static_cast<uint8_t>(bits);
  });
  const int width = shape.low + format.bits;
  ops::ForRow<Warp>(ops::DivideUp(shape.kept, 8), [&](int group) {
    ops::BitWriter fields(bitmap + shape.bitmap_bytes + group * width);
    for (int e = 8 * group; e < ops::Min(8 * group + 8, shape.kept); ++e)
      fields.Write(shape.Field(indices[e], code(indices[e])), width);
    fields.Finish();
  });
}

// As the formats' Pack, by one warp.
__device__ inline void Pack(const ops::TopKFormat& format, float* values, int n,
                            const int32_t* indices, uint32_t /*seed*/, uint8_t* out) {
  const ops::TopKFormat::Levels levels = format.FitLevels<Warp>(values, indices, format.Kept(n));
  if (Warp::Lane() == 0) ops::Store(out, levels);
  WriteEntries(format, n, indices, out + ops::TopKFormat::kHeader,
               [&](int index) { return format.TakeCode(levels, values[index]); });
}

__device__ inline void Pack(const ops::TopKCasqFormat& format, float* values, int n,
                            const int32_t* indices, uint32_t seed, uint8_t* out) {
  __shared__ ops::CasqFormat::Scratch scratch;
  WriteEntries(format.places, n, indices, out, [](int /*index*/) { return 0U; });
  format.PackValues<Warp>(values, n, indices, seed, scratch, out);
}

// As TopKFormat::ForEachEntry on valid bytes, by one warp. A lane takes a byte of the bitmap.
template <typename Visit>
__device__ void ForEachEntry(const ops::TopKFormat& format, const uint8_t* bitmap, int n,
                             Visit&& visit) {
  const ops::TopKFormat::Shape shape = format.ShapeOf(n);
  for (int first = 0, entries = 0; first < shape.bitmap_bytes; first += ops::kLanes) {
    const int byte = first + Warp::Lane();
    unsigned bits = byte < shape.bitmap_bytes ? bitmap[byte] : 0;
    const int end = entries + Warp::RunningTotal(__popc(bits));
    for (int e = end - __popc(bits); bits != 0; bits &= bits - 1, ++e)
      format.VisitEntry(bitmap, shape, e, 8 * byte + ops::LowestSetBit(bits), visit);
    entries = __shfl_sync(kWholeWarp, end, ops::kLanes - 1);
  }
}

// As the formats' DecodeAdd, by one warp.
__device__ inline void DecodeAdd(const ops::TopKFormat& format, const uint8_t* in, int n,
                                 float scale, float* out) {
  const auto levels = ops::Load<ops::TopKFormat::Levels>(in);
  ForEachEntry(format, in + ops::TopKFormat::kHeader, n, [&](int /*e*/, int index, uint32_t code) {
    out[index] += scale * format.Restore(levels, code);
  });
}

__device__ inline void DecodeAdd(const ops::TopKCasqFormat& format, const uint8_t* in, int n,
                                 float scale, float* out) {
  const int kept = format.Kept(n);
  const uint8_t* coded = in + format.IndexBytes(n);
  ForEachEntry(format.places, in, n, [&](int e, int index, uint32_t /*code*/) {
    out[index] += scale * format.casq.ValueAt(coded, kept, e);
  });
}

}  // namespace tandem::cuda
