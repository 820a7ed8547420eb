// Pooling of [batch, height, width, channels] images. An item is a pixel, with all its channels.
#pragma once

#include "kernels/ops/convolution.h"
#include "kernels/ops/lanes.h"

namespace tandem::ops {

// `taps` gets the place in its window of each maximum: the first, of equal ones.
struct MaxPool {
  Window window;
  const float* x;
  float* y;
  int32_t* taps;
};

TANDEM_OP int64_t Items(const MaxPool& op) { return op.window.OutPixels(); }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const MaxPool& op, int64_t out_pixel) {
  const int channels = op.window.channels;
  float* __restrict y = op.y + out_pixel * channels;
  int32_t* __restrict taps = op.taps + out_pixel * channels;
  for (int c = Lanes::First(); c < channels; c += Lanes::kStride) y[c] = -INFINITY;
  op.window.ForEachInput(out_pixel, [&](int tap, int64_t pixel) TANDEM_INLINE_LAMBDA {
    const float* x = op.x + pixel * channels;
    for (int c = Lanes::First(); c < channels; c += Lanes::kStride) {
      // Arithmetic, since a conditional store is slow on some processors.
      taps[c] += (tap - taps[c]) & -static_cast<int32_t>(x[c] > y[c]);
      y[c] = Max(y[c], x[c]);
    }
  });
}

struct MaxPoolBackward {
  Window window;
  const float* dy;
  const int32_t* taps;
  float* dx;
};

TANDEM_OP int64_t Items(const MaxPoolBackward& op) { return op.window.InPixels(); }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const MaxPoolBackward& op, int64_t in_pixel) {
  const int channels = op.window.channels;
  float* __restrict dx = op.dx + in_pixel * channels;
  for (int c = Lanes::First(); c < channels; c += Lanes::kStride) dx[c] = 0;
  op.window.ForEachOutput(in_pixel, [&](int tap, int64_t pixel) TANDEM_INLINE_LAMBDA {
    const float* dy = op.dy + pixel * channels;
    const int32_t* taps = op.taps + pixel * channels;
    for (int c = Lanes::First(); c < channels; c += Lanes::kStride) {
      dx[c] += Masked(dy[c], taps[c] == tap ? 1 : 0);
    }
  });
}

// y[batch, channels] = the mean of x[batch, pixels, channels] over the pixels.
struct MeanPool {
  const float* x;
  float* y;
  int batch;
  int pixels;
  int channels;
};

TANDEM_OP int64_t Items(const MeanPool& op) { return int64_t{op.batch} * op.channels; }
TANDEM_OP void Apply(const MeanPool& op, int64_t i) {
  const float* x = op.x + i / op.channels * op.pixels * op.channels + i % op.channels;
  float sum = 0;
  for (int64_t pixel = 0; pixel < op.pixels; ++pixel) sum += x[pixel * op.channels];
  op.y[i] = sum / static_cast<float>(op.pixels);
}

struct MeanPoolBackward {
  const float* dy;
  float* dx;
  int batch;
  int pixels;
  int channels;
};

TANDEM_OP int64_t Items(const MeanPoolBackward& op) { return int64_t{op.batch} * op.pixels; }
template <typename Lanes = SerialLanes>
TANDEM_OP void Apply(const MeanPoolBackward& op, int64_t pixel) {
  const float* dy = op.dy + pixel / op.pixels * op.channels;
  for (int c = Lanes::First(); c < op.channels; c += Lanes::kStride) {
    op.dx[pixel * op.channels + c] = dy[c] / static_cast<float>(op.pixels);
  }
}

}  // namespace tandem::ops
