// For arithmetic on a row of values that is written once, and runs as vector loops on a CPU and as
// the threads of one warp on a GPU. kernels/cuda/warp_lanes.h has the latter. An op whose Apply
// takes the lanes as a template argument gets a warp for each item.
#pragma once

#include "kernels/ops/floats.h"
#include "kernels/ops/portable.h"

namespace tandem::ops {

inline constexpr int kLanes = 32;

// The softmax of x is SoftmaxWeight(x - largest) / sum.
struct SoftmaxScale {
  float largest;
  float sum;
};

// The floor keeps denormals out of the backward pass. No replica depends on the last bits, so a GPU
// takes its own instruction.
TANDEM_OP float SoftmaxWeight(float x) {
#ifdef __CUDA_ARCH__
  return __expf(Max(x, -40.0F));
#else
  return Exp(Max(x, -40.0F));
#endif
}

struct SerialLanes {
  // What a lane reads at once, and the lanes that read one element at a time.
  using Value = float;
  using Scalar = SerialLanes;
  // One T for each lane. A lane touches only its own.
  template <typename T>
  using PerLane = T[kLanes];

  // A loop from First() in strides of kStride covers this lane's share of a row.
  static constexpr int kStride = 1;
  TANDEM_OP static int First() { return 0; }

  // These combine the lanes' parts, and give every lane the result.
  template <typename T>
  TANDEM_OP static T Total(T part) {
    return part;
  }
  TANDEM_OP static float Greatest(float part) { return part; }

  // These reduce a row, and give every lane the result. Its last bits depend on the device.
  template <typename Term>
  TANDEM_OP static float Sum(int n, Term&& term) {
    float parts[kWays] = {};
    int i = 0;
    for (; i + kWays <= n; i += kWays) {
      for (int j = 0; j < kWays; ++j) parts[j] += term(i + j);
    }
    float rest = 0;
    for (; i < n; ++i) rest += term(i);
    // In a short row, adding the parts one after another would take longer than finding them.
    for (int j = 0; j < kWays / 2; ++j) parts[j] += parts[j + kWays / 2];
    for (int j = 0; j < kWays / 4; ++j) parts[j] += parts[j + kWays / 4];
    return rest + ((parts[0] + parts[2]) + (parts[1] + parts[3]));
  }
  template <typename At>
  TANDEM_OP static float Largest(int n, At&& at) {
    return LargestOf(n, at);
  }
  template <typename T>
  TANDEM_OP static SoftmaxScale Softmax(const T* values, int n) {
    const float largest =
        LargestOf(n, [=](int i) TANDEM_INLINE_LAMBDA { return Widen(values[i]); });
    return {largest, Sum(n, [=](int i) TANDEM_INLINE_LAMBDA {
              return SoftmaxWeight(Widen(values[i]) - largest);
            })};
  }

  // These give the same bits on every device, as the codecs need.
  template <typename Term>
  TANDEM_OP static float OrderedSum(int n, Term&& term) {
    return LaneSum(n, term);
  }
  TANDEM_OP static float OrderedTotal(const PerLane<float>& parts) {
    float total = parts[0];
    for (int lane = 1; lane < kLanes; ++lane) total += parts[lane];
    return total;
  }
  TANDEM_OP static float LargestMagnitude(const float* values, int n) {
    return ops::LargestMagnitude(values, n);
  }

  // What follows may read what any lane has written, and overwrite what any has read.
  TANDEM_OP static void Meet() {}

  // Calls body(lane) for the first `count` lanes, which must not depend on each other.
  template <typename Body>
  TANDEM_OP static void Each(int count, Body&& body) {
    if (count == kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) body(lane);
    } else {
      for (int lane = 0; lane < count; ++lane) body(lane);
    }
  }

  // Calls body() once, after all that came before and before all that follows.
  template <typename Body>
  TANDEM_OP static void Once(Body&& body) {
    body();
  }

  // Stores `planes` words, `stride` bytes apart. Bit `lane` of word p is bit p of codes[lane].
  TANDEM_OP static void StorePlanes(const PerLane<int32_t>& codes, int planes, uint8_t* out,
                                    int64_t stride) {
    // GCC would vectorise over the few planes, and leave the lanes scalar.
#if !defined(__CUDACC__) && !defined(__clang__)
#pragma GCC novector
#endif
    for (int plane = 0; plane < planes; ++plane) {
      uint32_t word = 0;
      for (int lane = 0; lane < kLanes; ++lane)
        word |= (static_cast<uint32_t>(codes[lane]) >> plane & 1U) << lane;
      Store(out + plane * stride, word);
    }
  }
};

// Calls body(c) for this lane's share of a row. No call may read what another writes.
template <typename Lanes, typename Body>
TANDEM_OP void ForRow(int width, Body&& body) {
#if !defined(__CUDACC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
  for (int c = Lanes::First(); c < width; c += Lanes::kStride) body(c);
}

// An element-wise op on a tensor has a tile of it as an item.
inline constexpr int64_t kTile = 1024;

TANDEM_OP int64_t Tiles(int64_t n) { return DivideUp(n, kTile); }

// Calls body(i) for this lane's share of one tile of n elements.
template <typename Lanes, typename Body>
TANDEM_OP void ForTile(int64_t n, int64_t tile, Body&& body) {
  const int64_t first = tile * kTile;
  ForRow<Lanes>(static_cast<int>(Min(n - first, +kTile)),
                [&](int c) TANDEM_INLINE_LAMBDA { body(first + c); });
}

template <typename Op>
concept RunsInLanes = requires(const Op op) { Apply<SerialLanes>(op, 0); };

}  // namespace tandem::ops
