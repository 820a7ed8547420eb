// Typed tensors. Activations, their gradients and the weights of products are fp32 or bf16 in
// memory. Arithmetic is always fp32.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/ops/portable.h"

namespace tandem::ops {

enum class DType : uint8_t { kFp32, kBf16 };

// The upper 16 bits of an fp32.
enum class Bf16 : uint16_t {};

TANDEM_OP int SizeOf(DType type) { return type == DType::kBf16 ? 2 : 4; }

// To the nearest. Rounding a NaN up could carry it into the sign, so the value must not be one.
TANDEM_OP uint16_t ToBf16(float value) {
  const uint32_t bits = BitsOf(value);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}
TANDEM_OP float FromBf16(uint16_t bits) { return FloatOf(uint32_t{bits} << 16); }

TANDEM_OP float Widen(float value) { return value; }
TANDEM_OP float Widen(Bf16 value) { return FromBf16(static_cast<uint16_t>(value)); }

// Rounds to the nearest T. A NaN stays one.
template <typename T>
TANDEM_OP T Narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return Bf16{ToBf16(MagnitudeKey(value) > 0x7f800000 ? FloatOf(0x7fc00000U) : value)};
  }
}

// A pointer to dense elements on a device, with their type. The op that holds it gives the shape.
template <typename Void>
struct TensorOf {
  template <typename T>
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;

  TensorOf() = default;
  TANDEM_OP TensorOf(Void* elements, DType element_type) : data(elements), type(element_type) {}
  // NOLINTBEGIN(google-explicit-constructor): a tensor converts as a pointer does.
  TANDEM_OP TensorOf(Element<float>* floats) : data(floats) {}
  template <typename Other>
    requires std::is_convertible_v<Other*, Void*>
  TANDEM_OP TensorOf(TensorOf<Other> other) : data(other.data), type(other.type) {}
  // NOLINTEND(google-explicit-constructor)

  TANDEM_OP explicit operator bool() const { return data != nullptr; }
  TANDEM_OP TensorOf operator+(int64_t elements) const {
    return {As<char>() + elements * SizeOf(type), type};
  }

  template <typename T>
  TANDEM_OP Element<T>* As() const {
    return static_cast<Element<T>*>(data);
  }

  // These two look at the type at each call. An op in which that would cost time is Typed.
  TANDEM_OP float operator[](int64_t i) const {
    return type == DType::kBf16 ? Widen(As<Bf16>()[i]) : As<float>()[i];
  }
  TANDEM_OP void Set(int64_t i, float value) const {
    if (type == DType::kBf16) {
      As<Bf16>()[i] = Narrow<Bf16>(value);
    } else {
      As<float>()[i] = value;
    }
  }

  Void* data = nullptr;
  DType type = DType::kFp32;
};

using Tensor = TensorOf<void>;
using ConstTensor = TensorOf<const void>;

// An op whose tensors' type is known at compile time. An op that has a `type()` is run in this
// form, and all its tensors have that type unless it says otherwise.
template <typename Op, typename T>
struct Typed : Op {
  TANDEM_OP static T* Of(Tensor tensor) { return tensor.As<T>(); }
  TANDEM_OP static const T* Of(ConstTensor tensor) { return tensor.As<T>(); }
};

// Calls visit(the op in the form that a back end loops over). See codec.h for the codecs' form.
template <typename Op, typename Visit>
void Specialize(const Op& op, Visit&& visit) {
  if constexpr (!requires { op.type(); }) {
    visit(op);
  } else if (op.type() == DType::kBf16) {
    visit(Typed<Op, Bf16>{op});
  } else {
    visit(Typed<Op, float>{op});
  }
}

}  // namespace tandem::ops
