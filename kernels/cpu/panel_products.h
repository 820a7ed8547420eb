// Runs products and convolutions on Tandem's own kernel, in OneDnn's place on aarch64. There the
// library would be one more that a cross-build needs, for the glibc of a release. A convolution is
// a product with the matrix of its windows (im2col), which is made for a few images at a time.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cpu/widening_product.h"
#include "kernels/ops/ops.h"

namespace tandem::cpu {

// Not thread-safe.
class PanelProducts {
 public:
  explicit PanelProducts(int threads) : threads_(threads) {}

  static bool HasBf16() { return false; }

  // `op` is a convolution, or a Gemm with at most a bias, a ReLU and its own output as the addend.
  // The arithmetic is fp32, whatever the tensors' types.
  absl::Status Run(const ops::Op& op);

 private:
  void Compute(const ops::Gemm& op);
  void Compute(const ops::Convolve& op);
  void Compute(const ops::ConvolveBackwardInput& op);
  void Compute(const ops::ConvolveBackwardWeight& op);

  // The first `n` values of `tensor` in fp32: its own memory, or `copy`.
  const float* Widened(ops::ConstTensor tensor, int64_t n, std::vector<float>& copy) const;
  // Calls write() with fp32 memory, whose `n` values then become those of `tensor`.
  void WriteAsFp32(ops::Tensor tensor, int64_t n, absl::FunctionRef<void(float*)> write);
  void AddBias(float* y, int rows, int width, ops::ConstTensor bias, bool relu);
  // A convolution's weights as [out, taps, channels], the order of a row of Im2Col.
  const float* ChannelsLast(const ops::Convolution& shape, const float* weight);
  // The matrix [output pixels, taps * channels] of the windows over `images`.
  const float* Im2Col(const ops::Window& window, ops::ConstTensor images);

  int threads_;
  WideningProduct product_;
  // Scratch space, each as large as any op has needed.
  std::vector<float> input_, output_, bias_, weights_, windows_;
};

}  // namespace tandem::cpu
