// Pooling of [batch, height, width, channels] images. An item is a pixel, with all its channels.
#pragma once

#include "kernels/ops/convolution.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

// `taps` gets the place in its window of each maximum: the first, of equal ones.
struct MaxPool {
  Window window;
  ConstTensor x;
  Tensor y;
  int32_t* taps;

  DType type() const { return x.type; }
};

TANDEM_OP int64_t Items(const MaxPool& op) { return op.window.OutPixels(); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<MaxPool, T>& op, int64_t out_pixel) {
  const int channels = op.window.channels;
  T* __restrict y = op.Of(op.y) + out_pixel * channels;
  int32_t* __restrict taps = op.taps + out_pixel * channels;
  ForRow<Lanes>(channels, [&](int c) TANDEM_INLINE_LAMBDA { Write(y + c, -INFINITY); });
  op.window.ForEachInput(out_pixel, [&](int tap, int64_t pixel) TANDEM_INLINE_LAMBDA {
    const T* x = op.Of(op.x) + pixel * channels;
    ForRow<Lanes>(channels, [&](int c) TANDEM_INLINE_LAMBDA {
      const T value = x[c];
      const T best = y[c];
      const bool greater = Widen(value) > Widen(best);
      // Arithmetic, since a conditional store is slow on some processors.
      taps[c] += (tap - taps[c]) & -static_cast<int32_t>(greater);
      Write(y + c, Max(Widen(best), Widen(value)));
    });
  });
}

struct MaxPoolBackward {
  Window window;
  ConstTensor dy;
  const int32_t* taps;
  Tensor dx;

  DType type() const { return dy.type; }
};

TANDEM_OP int64_t Items(const MaxPoolBackward& op) { return op.window.InPixels(); }
template <typename Lanes = SerialLanes, typename T>
TANDEM_OP void Apply(const Typed<MaxPoolBackward, T>& op, int64_t in_pixel) {
  const int channels = op.window.channels;
  T* __restrict dx = op.Of(op.dx) + in_pixel * channels;
  ForRow<Lanes>(channels, [&](int c) TANDEM_INLINE_LAMBDA { dx[c] = T{}; });
  op.window.ForEachOutput(in_pixel, [&](int tap, int64_t pixel) TANDEM_INLINE_LAMBDA {
    const T* dy = op.Of(op.dy) + pixel * channels;
    const int32_t* taps = op.taps + pixel * channels;
    ForRow<Lanes>(channels, [&](int c) TANDEM_INLINE_LAMBDA {
      Write(dx + c, Widen(dx[c]) + Masked(Widen(dy[c]), taps[c] == tap ? 1 : 0));
    });
  });
}

// y[batch, channels] = the mean of x[batch, pixels, channels] over the pixels.
struct MeanPool {
  ConstTensor x;
  Tensor y;
  int batch;
  int pixels;
  int channels;
};

TANDEM_OP int64_t Items(const MeanPool& op) { return int64_t{op.batch} * op.channels; }
TANDEM_OP void Apply(const MeanPool& op, int64_t i) {
  const ConstTensor x = op.x + (i / op.channels * op.pixels * op.channels + i % op.channels);
  float sum = 0;
  for (int64_t pixel = 0; pixel < op.pixels; ++pixel) sum += x[pixel * op.channels];
  op.y.Set(i, sum / static_cast<float>(op.pixels));
}

struct MeanPoolBackward {
  ConstTensor dy;
  Tensor dx;
  int batch;
  int pixels;
  int channels;
};

TANDEM_OP int64_t Items(const MeanPoolBackward& op) { return int64_t{op.batch} * op.pixels; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const MeanPoolBackward& op, int64_t pixel) {
  const ConstTensor dy = op.dy + pixel / op.pixels * op.channels;
  for (int c = Lanes::First(); c < op.channels; c += Lanes::kStride) {
    op.dx.Set(pixel * op.channels + c, dy[c] / static_cast<float>(op.pixels));
  }
}

}  // namespace tandem::ops
