// Runs convolutions through cuDNN. Descriptors and an algorithm are chosen the first time a shape
// is seen, and kept. Not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>

#include "kernels/cuda/context.h"
#include "kernels/device.h"

namespace tandem::cuda {

// The descriptor and the values of what a pass reads or writes.
template <typename Descriptor, typename T>
struct Operand {
  Descriptor descriptor;
  T* values;
  int64_t size;
};

template <typename Descriptor, typename T>
Operand(Descriptor, T*, int64_t) -> Operand<Descriptor, T>;

class Convolver {
 public:
  explicit Convolver(Context* context) : context_(context) {}

  void Start();
  void Run(const ops::Convolve& op, Precision precision);
  void Run(const ops::ConvolveBackwardInput& op, Precision precision);
  void Run(const ops::ConvolveBackwardWeight& op, Precision precision);

 private:
  template <typename Algorithm>
  struct Choice {
    std::optional<Algorithm> algorithm;
    size_t workspace = 0;
  };

  struct Shape {
    // Whether cuDNN reads and writes copies in bf16.
    bool narrow = false;
    Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> x;
    Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> y;
    Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> filter;
    Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> convolution;
    Choice<cudnnConvolutionFwdAlgo_t> forward;
    Choice<cudnnConvolutionBwdDataAlgo_t> backward_input;
    Choice<cudnnConvolutionBwdFilterAlgo_t> backward_weight;
  };

  Shape& Describe(const ops::Convolution& convolution, Precision precision);
  // cuDNN takes channels-last images only with channels-last filters.
  const float* PackFilter(const ops::Convolution& convolution, const float* weight);
  // cuDNN's three passes have alike functions to rank algorithms, to size their workspace and to
  // run.
  template <typename Performance, auto kRank, auto kMeasure, auto kRun, typename Algorithm,
            typename A, typename B, typename C>
  void Pass(const Shape& shape, Choice<Algorithm>& choice, Operand<A, const float> first,
            Operand<B, const float> second, Operand<C, float> out);
  void Check(cudnnStatus_t status) { context_->Check(status, "convolving"); }

  Context* context_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
  std::map<std::array<int, 9>, Shape> shapes_;
};

}  // namespace tandem::cuda
