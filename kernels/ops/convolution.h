// Two-dimensional convolution. Images are [batch, height, width, channels], where the libraries are
// fastest, and weights are PyTorch's [out, in, kernel, kernel]. Real back ends give these three to
// a library, so the loops here are only the definition. The images of an op have one type. The
// weights are fp32, since each library has them copied into a layout of its own, which rounds them
// too.
#pragma once

#include "kernels/ops/tensor.h"

namespace tandem::ops {

// A square window that slides over images.
struct Window {
  int batch;
  int height;
  int width;
  int channels;
  int kernel;
  int stride;
  int padding;

  TANDEM_OP int OutHeight() const { return (height + 2 * padding - kernel) / stride + 1; }
  TANDEM_OP int OutWidth() const { return (width + 2 * padding - kernel) / stride + 1; }
  TANDEM_OP int64_t InPixels() const { return int64_t{batch} * height * width; }
  TANDEM_OP int64_t OutPixels() const { return int64_t{batch} * OutHeight() * OutWidth(); }

  // Calls visit(tap, input pixel) for each tap of an output pixel's window that is inside the
  // image.
  template <typename Visit>
  TANDEM_OP void ForEachInput(int64_t out_pixel, Visit&& visit) const {
    const int64_t line = out_pixel / OutWidth();
    const int64_t image = line / OutHeight();
    const int top = static_cast<int>(line - image * OutHeight()) * stride - padding;
    const int left = static_cast<int>(out_pixel - line * OutWidth()) * stride - padding;
    for (int y = Max(top, 0); y < Min(top + kernel, height); ++y) {
      for (int x = Max(left, 0); x < Min(left + kernel, width); ++x) {
        visit((y - top) * kernel + x - left, (image * height + y) * width + x);
      }
    }
  }

  // Calls visit(tap, output pixel) for each window that holds an input pixel.
  template <typename Visit>
  TANDEM_OP void ForEachOutput(int64_t in_pixel, Visit&& visit) const {
    const int64_t line = in_pixel / width;
    const int64_t image = line / height;
    const int y = static_cast<int>(line - image * height) + padding;
    const int x = static_cast<int>(in_pixel - line * width) + padding;
    const int last_column = Min(x / stride, OutWidth() - 1);
    for (int row = Min(y / stride, OutHeight() - 1); row >= 0 && y - row * stride < kernel; --row) {
      for (int column = last_column; column >= 0 && x - column * stride < kernel; --column) {
        visit((y - row * stride) * kernel + x - column * stride,
              (image * OutHeight() + row) * OutWidth() + column);
      }
    }
  }
};

struct Convolution {
  Window window;
  int out;

  TANDEM_OP int Taps() const { return window.kernel * window.kernel; }
  TANDEM_OP int64_t Weights() const { return int64_t{out} * window.channels * Taps(); }
  TANDEM_OP int64_t WeightAt(int64_t o, int64_t in, int tap) const {
    return (o * window.channels + in) * Taps() + tap;
  }
};

struct Convolve {
  Convolution shape;
  ConstTensor x;
  const float* weight;
  Tensor y;
  const float* bias = nullptr;
  bool relu = false;
};

TANDEM_OP int64_t Items(const Convolve& op) { return op.shape.window.OutPixels() * op.shape.out; }
TANDEM_OP void Apply(const Convolve& op, int64_t i) {
  const int channels = op.shape.window.channels;
  double sum = op.bias == nullptr ? 0 : op.bias[i % op.shape.out];
  op.shape.window.ForEachInput(i / op.shape.out, [&](int tap, int64_t pixel) {
    for (int c = 0; c < channels; ++c) {
      sum += double{op.x[pixel * channels + c]} *
             op.weight[op.shape.WeightAt(i % op.shape.out, c, tap)];
    }
  });
  op.y.Set(i, static_cast<float>(op.relu ? Max(sum, 0.0) : sum));
}

struct ConvolveBackwardInput {
  Convolution shape;
  ConstTensor dy;
  const float* weight;
  Tensor dx;
};

TANDEM_OP int64_t Items(const ConvolveBackwardInput& op) {
  return op.shape.window.InPixels() * op.shape.window.channels;
}
TANDEM_OP void Apply(const ConvolveBackwardInput& op, int64_t i) {
  const int channels = op.shape.window.channels;
  double sum = 0;
  op.shape.window.ForEachOutput(i / channels, [&](int tap, int64_t pixel) {
    for (int o = 0; o < op.shape.out; ++o) {
      sum += double{op.dy[pixel * op.shape.out + o]} *
             op.weight[op.shape.WeightAt(o, i % channels, tap)];
    }
  });
  op.dx.Set(i, static_cast<float>(sum));
}

struct ConvolveBackwardWeight {
  Convolution shape;
  ConstTensor x;
  ConstTensor dy;
  float* dweight;
};

TANDEM_OP int64_t Items(const ConvolveBackwardWeight& op) { return op.shape.Weights(); }
TANDEM_OP void Apply(const ConvolveBackwardWeight& op, int64_t i) {
  const Window& window = op.shape.window;
  const int64_t c = i / op.shape.Taps() % window.channels;
  const int64_t o = i / op.shape.Taps() / window.channels;
  double sum = 0;
  for (int64_t out_pixel = 0; out_pixel < window.OutPixels(); ++out_pixel) {
    window.ForEachInput(out_pixel, [&](int tap, int64_t pixel) {
      if (tap != i % op.shape.Taps()) return;
      sum += double{op.x[pixel * window.channels + c]} * op.dy[out_pixel * op.shape.out + o];
    });
  }
  op.dweight[i] = static_cast<float>(sum);
}

// y[batch, columns, rows] = x[batch, rows, columns]: between channels first and channels last. The
// two may differ in type.
struct Transpose {
  ConstTensor x;
  Tensor y;
  int batch;
  int rows;
  int columns;
};

TANDEM_OP int64_t Items(const Transpose& op) { return int64_t{op.batch} * op.columns; }
TANDEM_OP void Apply(const Transpose& op, int64_t line) {
  const int64_t first = line / op.columns * op.rows * op.columns + line % op.columns;
  for (int64_t row = 0; row < op.rows; ++row)
    op.y.Set(line * op.rows + row, op.x[first + row * op.columns]);
}

}  // namespace tandem::ops
