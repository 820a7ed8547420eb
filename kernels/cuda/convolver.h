// Runs convolutions through cuDNN, with only the algorithms that give the same bits at each run.
// Descriptors and an algorithm are chosen the first time a shape is seen, and kept. Not
// thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>

#include "kernels/cuda/context.h"
#include "kernels/cuda/cudnn_handle.h"

namespace tandem::cuda {

class Convolver {
 public:
  Convolver(Context* context, CudnnHandle* cudnn) : context_(context), cudnn_(cudnn) {}

  void Run(const ops::Convolve& op);
  void Run(const ops::ConvolveBackwardInput& op);
  void Run(const ops::ConvolveBackwardWeight& op);

 private:
  struct Shape {
    // The type in which cuDNN reads and writes.
    ops::DType type = ops::DType::kFp32;
    Owned<cudnnTensorDescriptor_t> x;
    Owned<cudnnTensorDescriptor_t> y;
    Owned<cudnnFilterDescriptor_t> filter;
    Owned<cudnnConvolutionDescriptor_t> convolution;
    // The chosen algorithm of each pass, with its kind of arithmetic and its workspace.
    std::optional<cudnnConvolutionFwdAlgoPerf_t> forward;
    std::optional<cudnnConvolutionBwdDataAlgoPerf_t> backward_input;
    std::optional<cudnnConvolutionBwdFilterAlgoPerf_t> backward_weight;
  };

  // What a pass reads or writes.
  template <typename Descriptor>
  struct Operand {
    Descriptor descriptor;
    ops::ConstTensor values;
    int64_t size;
  };

  // Null after an error.
  Shape* Describe(const ops::Convolution& convolution, ops::DType type);
  static Operand<cudnnTensorDescriptor_t> Input(const Shape& shape, const ops::Convolution& sizes,
                                                ops::ConstTensor x);
  static Operand<cudnnTensorDescriptor_t> Output(const Shape& shape, const ops::Convolution& sizes,
                                                 ops::ConstTensor y);
  // cuDNN takes channels-last images only with channels-last filters.
  Operand<cudnnFilterDescriptor_t> PackFilter(const Shape& shape, const ops::Convolution& sizes,
                                              ops::ConstTensor weight);
  ops::Tensor Reserve(Space space, ops::DType type, int64_t size);
  // cuDNN's three passes have alike functions to rank algorithms, to size their workspace and to
  // run.
  template <typename Choice, typename A, typename B, typename C>
  void Pass(const Shape& shape, std::optional<Choice>& choice, auto rank, auto measure, auto run,
            Operand<A> first, Operand<B> second, Operand<C> out);
  cudnnMathType_t MathFor(ops::DType type) const;
  bool Check(cudnnStatus_t status) { return cudnn_->Check(status, "convolving"); }
  const Cudnn& api() const { return cudnn_->api(); }

  Context* context_;
  CudnnHandle* cudnn_;
  std::map<std::array<int, 10>, Shape> shapes_;
};

}  // namespace tandem::cuda
