// A few neighbouring elements as one value, which a GPU thread loads and stores with one
// instruction. Arithmetic that is written for a value type V runs on these and on a plain float.
#pragma once

#include <type_traits>

#include "kernels/ops/tensor.h"

namespace tandem::ops {

// 16 bytes of bf16, which is the widest load.
inline constexpr int kVectorSize = 8;
inline constexpr int kVectorAlignment = 16;

struct Floats {
  float at[kVectorSize];
};

template <typename V>
inline constexpr int kSizeOf = std::is_same_v<V, Floats> ? kVectorSize : 1;

TANDEM_OP float ElementOf(float value, int /*j*/) { return value; }
TANDEM_OP float ElementOf(const Floats& values, int j) { return values.at[j]; }

// The value whose element j is element(j).
template <typename V, typename Function>
TANDEM_OP V Generate(Function&& element) {
  if constexpr (std::is_same_v<V, float>) {
    return element(0);
  } else {
    Floats values;
    for (int j = 0; j < kVectorSize; ++j) values.at[j] = element(j);
    return values;
  }
}

// Applies `function` element by element. A float stands for as many copies of itself as needed.
template <typename Function, typename... Values>
TANDEM_OP auto Map(Function&& function, const Values&... values) {
  using V = std::conditional_t<(std::is_same_v<Values, Floats> || ...), Floats, float>;
  return Generate<V>([&](int j) TANDEM_INLINE_LAMBDA { return function(ElementOf(values, j)...); });
}

template <typename A, typename B>
concept EitherIsFloats = std::is_same_v<A, Floats> || std::is_same_v<B, Floats>;

template <typename A, EitherIsFloats<A> B>
TANDEM_OP Floats operator+(const A& a, const B& b) {
  return Map([](float x, float y) { return x + y; }, a, b);
}
template <typename A, EitherIsFloats<A> B>
TANDEM_OP Floats operator-(const A& a, const B& b) {
  return Map([](float x, float y) { return x - y; }, a, b);
}
template <typename A, EitherIsFloats<A> B>
TANDEM_OP Floats operator*(const A& a, const B& b) {
  return Map([](float x, float y) { return x * y; }, a, b);
}

template <typename V>
TANDEM_OP float SumOf(const V& values) {
  float sum = ElementOf(values, 0);
  for (int j = 1; j < kSizeOf<V>; ++j) sum += ElementOf(values, j);
  return sum;
}

// Floats as they lie in memory.
template <typename T>
struct alignas(kVectorAlignment) [[gnu::may_alias]] Packed {
  T at[kVectorSize];
};

// For Floats, both need an aligned address.
template <typename V, typename T>
TANDEM_OP V Read(const T* from) {
  if constexpr (std::is_same_v<V, float>) {
    return Widen(*from);
  } else {
    const Packed<T> packed = *reinterpret_cast<const Packed<T>*>(from);
    return Generate<V>([&](int j) { return Widen(packed.at[j]); });
  }
}

template <typename T, typename V>
TANDEM_OP void Write(T* to, const V& values) {
  if constexpr (std::is_same_v<V, float>) {
    *to = Narrow<T>(values);
  } else {
    Packed<T> packed;
    for (int j = 0; j < kVectorSize; ++j) packed.at[j] = Narrow<T>(values.at[j]);
    *reinterpret_cast<Packed<T>*>(to) = packed;
  }
}

// Whether rows of `width` elements of these tensors can be read and written as Floats. An op that
// is written for any value type has a Vectorizes(), which returns this.
template <typename... Tensors>
bool AreVectors(int64_t width, const Tensors&... tensors) {
  return width % kVectorSize == 0 &&
         ((reinterpret_cast<uintptr_t>(ConstTensor(tensors).data) % kVectorAlignment == 0) && ...);
}

}  // namespace tandem::ops
