// For arithmetic on a row of values that is written once, and runs as vector loops on a CPU and as
// the threads of one warp on a GPU. kernels/cuda/warp_lanes.h has the latter. An op whose Apply
// takes the lanes as a template argument gets a warp for each item.
#pragma once

#include "kernels/ops/portable.h"

namespace tandem::ops {

inline constexpr int kLanes = 32;

struct SerialLanes {
  // A loop from First() in strides of kStride covers this lane's share of a row.
  static constexpr int kStride = 1;
  TANDEM_OP static int First() { return 0; }

  // These three give every lane the same result. Total adds up the lanes' parts.
  TANDEM_OP static double Total(double part) { return part; }
  template <typename Term>
  TANDEM_OP static float Sum(int n, Term&& term) {
    return LaneSum(n, term);
  }
  TANDEM_OP static float Largest(const float* values, int n) { return ops::Largest(values, n); }

  // What follows may overwrite what any lane has read.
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
  TANDEM_OP static void StorePlanes(const int32_t* codes, int planes, uint8_t* out,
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

}  // namespace tandem::ops
