// What the arithmetic in this folder stands on. That arithmetic is written once and compiled for
// the reference back end, for each of the CPU's instruction sets and for CUDA, so it includes
// nothing but the C++ standard library.
//
// An op is a struct of sizes and tensors. Most ops split into independent items: `Items`
// counts them and `Apply` computes one, and a back end only has to loop.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TANDEM_OP __host__ __device__ __forceinline__
#define TANDEM_INLINE_LAMBDA
// Before a loop that a GPU runs in few threads, so that each keeps many loads in flight.
#define TANDEM_LOAD_AHEAD _Pragma("unroll 8")
#else
// Inlining is what compiles a function for its caller's instruction set.
#define TANDEM_OP [[gnu::always_inline]] inline
#define TANDEM_INLINE_LAMBDA __attribute__((always_inline))
#define TANDEM_LOAD_AHEAD
#endif

namespace tandem::ops {

// Little-endian access at any alignment.
template <typename T>
TANDEM_OP T Load(const void* from) {
  T value;
  memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
TANDEM_OP void Store(void* to, T value) {
  memcpy(to, &value, sizeof(T));
}

TANDEM_OP uint32_t BitsOf(float value) { return Load<uint32_t>(&value); }
TANDEM_OP float FloatOf(uint32_t bits) { return Load<float>(&bits); }

// `value` or 0, with no branch.
TANDEM_OP float Masked(float value, int keep) {
  return FloatOf(BitsOf(value) & -static_cast<uint32_t>(keep));
}

// Orders floats by magnitude, with infinities and NaNs last.
TANDEM_OP int32_t MagnitudeKey(float value) {
  return static_cast<int32_t>(BitsOf(value) & 0x7fffffffU);
}

// A running mean of zeros decays into denormals, which many processors handle a hundred times
// more slowly.
TANDEM_OP float FlushTiny(float value) { return fabsf(value) < 1e-35F ? 0.0F : value; }

TANDEM_OP bool IsFinite(float value) { return MagnitudeKey(value) < 0x7f800000; }

template <typename T>
TANDEM_OP T Min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
TANDEM_OP T Max(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
TANDEM_OP T DivideUp(T a, T b) {
  return (a + b - 1) / b;
}

TANDEM_OP float LargestMagnitude(const float* values, int64_t n) {
  int32_t key = 0;
  for (int64_t i = 0; i < n; ++i) key = Max(key, MagnitudeKey(values[i]));
  return FloatOf(static_cast<uint32_t>(key));
}

inline constexpr int kWays = 16;

// Sums term(0) to term(n - 1) in kWays interleaved parts, an order that vectorises.
template <typename Term>
TANDEM_OP float LaneSum(int n, Term&& term) {
  float lanes[kWays] = {};
  int i = 0;
  for (; i + kWays <= n; i += kWays) {
    for (int j = 0; j < kWays; ++j) lanes[j] += term(i + j);
  }
  float sum = 0;
  for (; i < n; ++i) sum += term(i);
  for (const float lane : lanes) sum += lane;
  return sum;
}

// e^x within 2 units in the last place, for x clamped to [-80, 80]. Unlike the C library's it
// vectorises. NaN stays NaN.
TANDEM_OP float Exp(float x) {
  x = Min(Max(x, -80.0F), 80.0F);
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the last bits.
  const float shifted = x * 1.44269504F + 0x1.8p23F;
  const float n = shifted - 0x1.8p23F;
  const float r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  float series = 1.0F / 5040;
  series = series * r + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  return (series * r * r + r + 1) * FloatOf((BitsOf(shifted) + 127) << 23);
}

// The largest of at(0) to at(n - 1), found among integers that sort as the floats do, which
// vectorises.
template <typename At>
TANDEM_OP float LargestOf(int n, At&& at) {
  int32_t largest = INT32_MIN;
  for (int i = 0; i < n; ++i) {
    const auto bits = static_cast<int32_t>(BitsOf(at(i)));
    largest = Max(largest, bits ^ ((bits >> 31) & INT32_MAX));
  }
  return FloatOf(static_cast<uint32_t>(largest ^ ((largest >> 31) & INT32_MAX)));
}

// Random numbers come from hashing a counter, so any element's can be drawn alone, on any device.
TANDEM_OP uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// The seed of the `index`th independent sequence under `seed`.
TANDEM_OP uint64_t SubSeed(uint64_t seed, uint64_t index) {
  return Mix64(Mix64(seed) + (index + 1) * 0x9e3779b97f4a7c15ULL);
}

// Uniform in [0, 1). Its 32-bit arithmetic vectorises.
TANDEM_OP float Uniform(uint32_t seed, uint32_t index) {
  uint32_t x = seed + index * 0x9e3779b9U;
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return static_cast<float>(static_cast<int32_t>((x ^ (x >> 16)) >> 8)) * 0x1p-24F;
}

}  // namespace tandem::ops
