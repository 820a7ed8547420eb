// ops::SerialLanes, for the 32 threads of a warp. Each thread reads a V at a time. Device code.
#pragma once

#include <cfloat>

#include "kernels/ops/lanes.h"

namespace tandem::cuda {

inline constexpr unsigned kWholeWarp = ~0U;

template <typename V>
struct WarpLanes {
  using Value = V;
  using Scalar = WarpLanes<float>;
  // A thread holds only its own lane's, in a register.
  template <typename T>
  struct PerLane {
    T own;
    __device__ T& operator[](int /*lane*/) { return own; }
  };

  static constexpr int kStride = ops::kLanes * ops::kSizeOf<V>;
  __device__ static int Lane() { return static_cast<int>(threadIdx.x % ops::kLanes); }
  __device__ static int First() { return Lane() * ops::kSizeOf<V>; }

  template <typename T>
  __device__ static T Total(T part) {
    for (int mask = ops::kLanes / 2; mask > 0; mask /= 2)
      part += __shfl_xor_sync(kWholeWarp, part, mask);
    return part;
  }

  // A NaN is passed over. Whatever is computed from it afterwards is NaN all the same.
  __device__ static float Greatest(float part) {
    for (int mask = ops::kLanes / 2; mask > 0; mask /= 2)
      part = fmaxf(part, __shfl_xor_sync(kWholeWarp, part, mask));
    return part;
  }

  // The sum of the parts of this lane and those before it.
  __device__ static int RunningTotal(int part) {
    for (int distance = 1; distance < ops::kLanes; distance *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, part, distance);
      if (Lane() >= distance) part += before;
    }
    return part;
  }

  template <typename Term>
  __device__ static float Sum(int n, Term&& term) {
    float part = 0;
    for (int i = First(); i < n; i += kStride) part += ops::SumOf(term(i));
    return Total(part);
  }

  template <typename At>
  __device__ static float Largest(int n, At&& at) {
    float largest = -INFINITY;
    for (int i = Lane(); i < n; i += ops::kLanes) largest = fmaxf(largest, at(i));
    return Greatest(largest);
  }

  // In one pass: a lane rescales its sum whenever it meets a larger value.
  template <typename T>
  __device__ static ops::SoftmaxScale Softmax(const T* values, int n) {
    float largest = -FLT_MAX;
    float sum = 0;
#pragma unroll 4
    for (int i = First(); i < n; i += kStride) {
      const V x = ops::Read<V>(values + i);
      const float before = largest;
      for (int j = 0; j < ops::kSizeOf<V>; ++j) largest = fmaxf(largest, ops::ElementOf(x, j));
      sum = sum * ops::SoftmaxWeight(before - largest) +
            ops::SumOf(ops::Map([=](float y) { return ops::SoftmaxWeight(y - largest); }, x));
    }
    const float overall = Greatest(largest);
    return {overall, Total(sum * ops::SoftmaxWeight(largest - overall))};
  }

  // In the order of ops::LaneSum.
  template <typename Term>
  __device__ static float OrderedSum(int n, Term&& term) {
    const int whole = n / ops::kWays * ops::kWays;
    float part = 0;
    for (int i = Lane(); Lane() < ops::kWays && i < whole; i += ops::kWays) part += term(i);
    float sum = 0;
    for (int i = whole; i < n; ++i) sum += term(i);
    for (int lane = 0; lane < ops::kWays; ++lane) sum += __shfl_sync(kWholeWarp, part, lane);
    return sum;
  }

  __device__ static float OrderedTotal(PerLane<float> parts) {
    float total = __shfl_sync(kWholeWarp, parts.own, 0);
    for (int lane = 1; lane < ops::kLanes; ++lane)
      total += __shfl_sync(kWholeWarp, parts.own, lane);
    return total;
  }

  __device__ static float LargestMagnitude(const float* values, int n) {
    float largest = 0;
    for (int i = Lane(); i < n; i += ops::kLanes) largest = fmaxf(largest, fabsf(values[i]));
    return Greatest(largest);
  }

  __device__ static void Meet() { __syncwarp(); }

  template <typename Body>
  __device__ static void Each(int count, Body&& body) {
    if (Lane() < count) body(Lane());
  }

  template <typename Body>
  __device__ static void Once(Body&& body) {
    Meet();
    if (Lane() == 0) body();
    Meet();
  }

  __device__ static void StorePlanes(PerLane<int32_t> codes, int planes, uint8_t* out,
                                     int64_t stride) {
    for (int plane = 0; plane < planes; ++plane) {
      const uint32_t word = __ballot_sync(kWholeWarp, codes.own >> plane & 1);
      if (Lane() == 0) ops::Store(out + plane * stride, word);
    }
  }
};

using Warp = WarpLanes<float>;

}  // namespace tandem::cuda
