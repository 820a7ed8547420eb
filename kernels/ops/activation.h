// Element-wise ops on activations and their gradients.
#pragma once

#include "kernels/ops/lanes.h"
#include "kernels/ops/pass_state.h"

namespace tandem::ops {

// y = x, where y may have another type.
struct Cast {
  ConstTensor x;
  Tensor y;
  int64_t n;

  DType type() const { return x.type; }
  bool Vectorizes() const { return AreVectors(n, x, y); }
};

TANDEM_OP int64_t Items(const Cast& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Cast, T>& op, int64_t tile) {
  const auto into = [&](auto* y) TANDEM_INLINE_LAMBDA {
    ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
      Write(y + i, Read<typename Lanes::Value>(op.Of(op.x) + i));
    });
  };
  op.y.type == DType::kBf16 ? into(op.y.template As<Bf16>()) : into(op.y.template As<float>());
}

// y += x
struct Add {
  Tensor y;
  ConstTensor x;
  int64_t n;

  DType type() const { return y.type; }
  bool Vectorizes() const { return AreVectors(n, x, y); }
};

TANDEM_OP int64_t Items(const Add& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Add, T>& op, int64_t tile) {
  using V = Lanes::Value;
  T* y = op.Of(op.y);
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    Write(y + i, Read<V>(y + i) + Read<V>(op.Of(op.x) + i));
  });
}

// y *= factor
struct Multiply {
  Tensor y;
  float factor;
  int64_t n;

  DType type() const { return y.type; }
  bool Vectorizes() const { return AreVectors(n, y); }
};

TANDEM_OP int64_t Items(const Multiply& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Multiply, T>& op, int64_t tile) {
  T* y = op.Of(op.y);
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    Write(y + i, Read<typename Lanes::Value>(y + i) * op.factor);
  });
}

// Zeroes the gradient wherever a ReLU's output was zero. The ReLU itself is fused into the op
// before.
struct ReluBackward {
  Tensor gradient;
  ConstTensor output;
  int64_t n;

  DType type() const { return gradient.type; }
  bool Vectorizes() const { return AreVectors(n, gradient, output); }
};

TANDEM_OP int64_t Items(const ReluBackward& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<ReluBackward, T>& op, int64_t tile) {
  using V = Lanes::Value;
  T* gradient = op.Of(op.gradient);
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    Write(gradient + i, Map([](float dy, float y) { return Masked(dy, y > 0 ? 1 : 0); },
                            Read<V>(gradient + i), Read<V>(op.Of(op.output) + i)));
  });
}

// GPT-2's GELU is x (1 + tanh u) / 2, which is x times the logistic function of 2u.
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

TANDEM_OP float GeluGate(float x) {
  return 1 / (1 + Exp(Min(-x * (kGeluLinear + kGeluCubic * x * x), 40.0F)));
}
TANDEM_OP float GeluSlope(float x) {
  const float gate = GeluGate(x);
  return gate * (1 + x * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x));
}

struct Gelu {
  ConstTensor x;
  Tensor y;
  int64_t n;

  DType type() const { return y.type; }
  bool Vectorizes() const { return AreVectors(n, x, y); }
};

TANDEM_OP int64_t Items(const Gelu& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Gelu, T>& op, int64_t tile) {
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    Write(op.Of(op.y) + i, Map([](float x) TANDEM_INLINE_LAMBDA { return x * GeluGate(x); },
                               Read<typename Lanes::Value>(op.Of(op.x) + i)));
  });
}

struct GeluBackward {
  Tensor gradient;
  ConstTensor x;
  int64_t n;

  DType type() const { return gradient.type; }
  bool Vectorizes() const { return AreVectors(n, gradient, x); }
};

TANDEM_OP int64_t Items(const GeluBackward& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<GeluBackward, T>& op, int64_t tile) {
  using V = Lanes::Value;
  T* gradient = op.Of(op.gradient);
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    Write(gradient + i,
          Map([](float dy, float x) TANDEM_INLINE_LAMBDA { return dy * GeluSlope(x); },
              Read<V>(gradient + i), Read<V>(op.Of(op.x) + i)));
  });
}

TANDEM_OP float Logistic(float x) { return 1 / (1 + Exp(Min(-x, 40.0F))); }

// y = gate * Logistic(gate) * up
struct SwiGlu {
  ConstTensor gate;
  ConstTensor up;
  Tensor y;
  int64_t n;

  DType type() const { return y.type; }
  bool Vectorizes() const { return AreVectors(n, gate, up, y); }
};

TANDEM_OP int64_t Items(const SwiGlu& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<SwiGlu, T>& op, int64_t tile) {
  using V = Lanes::Value;
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    const V gate = Read<V>(op.Of(op.gate) + i);
    Write(op.Of(op.y) + i, gate *
                               Map([](float x) TANDEM_INLINE_LAMBDA { return Logistic(x); }, gate) *
                               Read<V>(op.Of(op.up) + i));
  });
}

// Overwrites `gate` and `up` with their gradients.
struct SwiGluBackward {
  ConstTensor dy;
  Tensor gate;
  Tensor up;
  int64_t n;

  DType type() const { return dy.type; }
  bool Vectorizes() const { return AreVectors(n, dy, gate, up); }
};

TANDEM_OP int64_t Items(const SwiGluBackward& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<SwiGluBackward, T>& op, int64_t tile) {
  using V = Lanes::Value;
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    const V gate = Read<V>(op.Of(op.gate) + i);
    const V open = Map([](float x) TANDEM_INLINE_LAMBDA { return Logistic(x); }, gate);
    const V dy = Read<V>(op.Of(op.dy) + i) * open;
    Write(op.Of(op.gate) + i, dy * Read<V>(op.Of(op.up) + i) * (1.0F + gate * (1.0F - open)));
    Write(op.Of(op.up) + i, dy * gate);
  });
}

// y = x * the mask. The mask is drawn anew from its seed, so the same op is its own backward pass.
// `y` may be `x`.
struct Dropout {
  ConstTensor x;
  Tensor y;
  int64_t n;
  DropoutMask mask;

  DType type() const { return y.type; }
  bool Vectorizes() const { return AreVectors(n, x, y); }
};

TANDEM_OP int64_t Items(const Dropout& op) { return Tiles(op.n); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<Dropout, T>& op, int64_t tile) {
  using V = Lanes::Value;
  const uint64_t seed = op.mask.SeedOf(tile);
  ForTile<Lanes>(op.n, tile, [&](int64_t i) TANDEM_INLINE_LAMBDA {
    const V factor =
        Generate<V>([&](int j) TANDEM_INLINE_LAMBDA { return op.mask.Factor(seed, i + j); });
    Write(op.Of(op.y) + i, Read<V>(op.Of(op.x) + i) * factor);
  });
}

}  // namespace tandem::ops
