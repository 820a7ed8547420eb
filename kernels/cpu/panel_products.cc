#include "kernels/cpu/panel_products.h"

#include <algorithm>
#include <variant>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem::cpu {
namespace {

// Enough rows of windows to pay for packing the weights, and few enough to stay in cache.
constexpr int kPixelsAtOnce = 1024;
// The fewest rows or pixels that are worth a thread.
constexpr int kGrain = 32;

float* Reserve(std::vector<float>& space, int64_t n) {
  space.resize(std::max<size_t>(space.size(), n));
  return space.data();
}

// A run of a batch's images, with its place in the inputs and outputs.
struct ImageBlock {
  ops::Window window;
  int64_t first_input;
  int64_t first_output;
  int out_pixels;
};

void ForEachBlock(const ops::Convolution& shape, absl::FunctionRef<void(const ImageBlock&)> visit) {
  const ops::Window& all = shape.window;
  const int pixels = all.OutHeight() * all.OutWidth();
  const int step = std::max(kPixelsAtOnce / pixels, 1);
  for (int first = 0; first < all.batch; first += step) {
    ops::Window window = all;
    window.batch = std::min(step, all.batch - first);
    visit({window, int64_t{first} * all.height * all.width * all.channels,
           int64_t{first} * pixels * shape.out, window.batch * pixels});
  }
}

int WindowSize(const ops::Window& window) {
  return window.kernel * window.kernel * window.channels;
}

// The adjoint of Im2Col: each input pixel gets the sum of its places in `windows`.
void Col2Im(const ops::Window& window, const float* windows, float* images, int threads) {
  const int channels = window.channels;
  ParallelFor(threads, window.InPixels(), kGrain, [&](int64_t begin, int64_t end) {
    std::fill(images + begin * channels, images + end * channels, 0.0F);
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      window.ForEachOutput(pixel, [&](int tap, int64_t row) {
        const float* from = windows + row * WindowSize(window) + tap * channels;
        for (int c = 0; c < channels; ++c) images[pixel * channels + c] += from[c];
      });
    }
  });
}

}  // namespace

absl::Status PanelProducts::Run(const ops::Op& op) {
  std::visit(
      [&]<typename Op>(const Op& product) {
        if constexpr (std::is_same_v<Op, ops::Gemm> || ops::IsConvolution<Op>) Compute(product);
      },
      op);
  return absl::OkStatus();
}

void PanelProducts::Compute(const ops::Gemm& op) {
  const int64_t size = int64_t{op.m} * op.n;
  ops::Gemm product = ops::BareProduct(op);
  product.a = Widened(op.a, int64_t{op.m} * op.k, input_);
  if (op.addend) product.addend = Widened(op.addend, size, output_);
  WriteAsFp32(op.c, size, [&](float* c) {
    product.c = c;
    product_.Run(product, threads_);
    AddBias(c, op.m, op.n, op.bias, op.activation == ops::Activation::kRelu);
  });
}

void PanelProducts::Compute(const ops::Convolve& op) {
  const int out = op.shape.out;
  const float* weights = ChannelsLast(op.shape, op.weight);
  ForEachBlock(op.shape, [&](const ImageBlock& block) {
    const float* windows = Im2Col(block.window, op.x + block.first_input);
    WriteAsFp32(op.y + block.first_output, int64_t{block.out_pixels} * out, [&](float* y) {
      product_.Run(
          {block.out_pixels, out, WindowSize(block.window), windows, false, weights, true, y},
          threads_);
      AddBias(y, block.out_pixels, out, op.bias, op.relu);
    });
  });
}

void PanelProducts::Compute(const ops::ConvolveBackwardInput& op) {
  const int out = op.shape.out;
  const int size = WindowSize(op.shape.window);
  const float* weights = ChannelsLast(op.shape, op.weight);
  ForEachBlock(op.shape, [&](const ImageBlock& block) {
    const float* dy = Widened(op.dy + block.first_output, int64_t{block.out_pixels} * out, input_);
    float* windows = Reserve(windows_, int64_t{block.out_pixels} * size);
    product_.Run({block.out_pixels, size, out, dy, false, weights, false, windows}, threads_);
    WriteAsFp32(op.dx + block.first_input, block.window.InPixels() * block.window.channels,
                [&](float* dx) { Col2Im(block.window, windows, dx, threads_); });
  });
}

void PanelProducts::Compute(const ops::ConvolveBackwardWeight& op) {
  const int out = op.shape.out;
  float* sums = Reserve(weights_, op.shape.Weights());
  ForEachBlock(op.shape, [&](const ImageBlock& block) {
    const float* windows = Im2Col(block.window, op.x + block.first_input);
    const float* dy = Widened(op.dy + block.first_output, int64_t{block.out_pixels} * out, input_);
    ops::Gemm product{out, WindowSize(block.window), block.out_pixels, dy, true, windows, false,
                      sums};
    if (block.first_output > 0) product.addend = sums;
    product_.Run(product, threads_);
  });
  RunVectorized(ops::Transpose{sums, op.dweight, out, op.shape.Taps(), op.shape.window.channels},
                threads_);
}

const float* PanelProducts::Widened(ops::ConstTensor tensor, int64_t n,
                                    std::vector<float>& copy) const {
  if (tensor.type == ops::DType::kFp32) return tensor.As<float>();
  RunVectorized(ops::Cast{tensor, Reserve(copy, n), n}, threads_);
  return copy.data();
}

void PanelProducts::WriteAsFp32(ops::Tensor tensor, int64_t n,
                                absl::FunctionRef<void(float*)> write) {
  if (tensor.type == ops::DType::kFp32) return write(tensor.As<float>());
  write(Reserve(output_, n));
  RunVectorized(ops::Cast{output_.data(), tensor, n}, threads_);
}

void PanelProducts::AddBias(float* y, int rows, int width, ops::ConstTensor bias, bool relu) {
  if (!bias && !relu) return;
  const float* addends = bias ? Widened(bias, width, bias_) : nullptr;
  ParallelFor(threads_, rows, kGrain, [&](int64_t begin, int64_t end) {
    for (float* row = y + begin * width; row < y + end * width; row += width) {
      for (int i = 0; addends != nullptr && i < width; ++i) row[i] += addends[i];
      for (int i = 0; relu && i < width; ++i) row[i] = ops::Max(row[i], 0.0F);
    }
  });
}

const float* PanelProducts::ChannelsLast(const ops::Convolution& shape, const float* weight) {
  float* copy = Reserve(weights_, shape.Weights());
  RunVectorized(ops::Transpose{weight, copy, shape.out, shape.window.channels, shape.Taps()},
                threads_);
  return copy;
}

const float* PanelProducts::Im2Col(const ops::Window& window, ops::ConstTensor images) {
  const int channels = window.channels;
  const int size = WindowSize(window);
  const float* x = Widened(images, window.InPixels() * channels, input_);
  float* windows = Reserve(windows_, window.OutPixels() * size);
  ParallelFor(threads_, window.OutPixels(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      // Taps that lie in the padding are not visited.
      std::fill_n(windows + row * size, size, 0.0F);
      window.ForEachInput(row, [&](int tap, int64_t pixel) {
        std::copy_n(x + pixel * channels, channels, windows + row * size + tap * channels);
      });
    }
  });
  return windows;
}

}  // namespace tandem::cpu
