// ops::SerialLanes, for the 32 threads of a warp. `Warp` supplies the hardware's part, so that a
// test can stand in for it:
//
//   Lane()                 this thread's number
//   Meet()                 waits for all lanes, and shows each the others' writes
//   Swap(value, mask)      the `value` of lane Lane() ^ mask
//   Ballot(bit)            every lane's bit, in one word
#pragma once

#include "kernels/ops/lanes.h"

namespace tandem::cuda {

template <typename Warp>
struct WarpLanes {
  static constexpr int kStride = ops::kLanes;
  TANDEM_OP static int First() { return Warp::Lane(); }

  template <typename T>
  TANDEM_OP static T Total(T part) {
    for (int mask = kStride / 2; mask > 0; mask /= 2) part += Warp::Swap(part, mask);
    return part;
  }

  template <typename Term>
  TANDEM_OP static float Sum(int n, Term&& term) {
    float part = 0;
    for (int i = First(); i < n; i += kStride) part += term(i);
    return Total(part);
  }

  // A NaN is passed over. Whatever is computed from it afterwards is NaN all the same.
  TANDEM_OP static float Largest(const float* values, int n) {
    float largest = -INFINITY;
    for (int i = First(); i < n; i += kStride) largest = fmaxf(largest, values[i]);
    for (int mask = kStride / 2; mask > 0; mask /= 2)
      largest = fmaxf(largest, Warp::Swap(largest, mask));
    return largest;
  }

  TANDEM_OP static void Meet() { Warp::Meet(); }

  template <typename Body>
  TANDEM_OP static void Each(int count, Body&& body) {
    if (First() < count) body(First());
  }

  template <typename Body>
  TANDEM_OP static void Once(Body&& body) {
    Meet();
    if (First() == 0) body();
    Meet();
  }

  TANDEM_OP static void StorePlanes(const int32_t* codes, int planes, uint8_t* out,
                                    int64_t stride) {
    for (int plane = 0; plane < planes; ++plane) {
      const uint32_t word = Warp::Ballot(codes[First()] >> plane & 1);
      if (First() == 0) ops::Store(out + plane * stride, word);
    }
  }
};

}  // namespace tandem::cuda
