#include "kernels/cuda/convolver.h"

#include <cstdint>

#include "kernels/cuda/launch.h"

namespace tandem::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr size_t kLargestWorkspace = size_t{1} << 30;

int64_t InSize(const ops::Convolution& shape) {
  return shape.window.InPixels() * shape.window.channels;
}
int64_t OutSize(const ops::Convolution& shape) { return shape.window.OutPixels() * shape.out; }

}  // namespace

void Convolver::Start() {
  if (context_->Check(cudnnCreate(&cudnn_.handle), "starting cuDNN"))
    context_->Check(cudnnSetStream(cudnn_.handle, context_->stream()), "starting cuDNN");
}

Convolver::Shape& Convolver::Describe(const ops::Convolution& convolution, Precision precision) {
  const ops::Window& w = convolution.window;
  const auto [entry, is_new] =
      shapes_.try_emplace({w.batch, w.height, w.width, w.channels, w.kernel, w.stride, w.padding,
                           convolution.out, static_cast<int>(precision)});
  Shape& shape = entry->second;
  if (!is_new) return shape;
  // The kernels for bf16 want channels by the eight. A first layer has fewer, and runs in TF32.
  shape.narrow = precision == Precision::kBf16 && w.channels % 8 == 0 && convolution.out % 8 == 0;
  const cudnnDataType_t type = shape.narrow ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  Check(cudnnCreateTensorDescriptor(&shape.x.handle));
  Check(cudnnCreateTensorDescriptor(&shape.y.handle));
  Check(cudnnCreateFilterDescriptor(&shape.filter.handle));
  Check(cudnnCreateConvolutionDescriptor(&shape.convolution.handle));
  // Sizes are given channels first, whatever the layout.
  Check(cudnnSetTensor4dDescriptor(shape.x.handle, CUDNN_TENSOR_NHWC, type, w.batch, w.channels,
                                   w.height, w.width));
  Check(cudnnSetTensor4dDescriptor(shape.y.handle, CUDNN_TENSOR_NHWC, type, w.batch,
                                   convolution.out, w.OutHeight(), w.OutWidth()));
  Check(cudnnSetFilter4dDescriptor(shape.filter.handle, type, CUDNN_TENSOR_NHWC, convolution.out,
                                   w.channels, w.kernel, w.kernel));
  Check(cudnnSetConvolution2dDescriptor(shape.convolution.handle, w.padding, w.padding, w.stride,
                                        w.stride, 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  // On floats, the default allows TF32.
  Check(cudnnSetConvolutionMathType(shape.convolution.handle, shape.narrow ? CUDNN_TENSOR_OP_MATH
                                                              : precision == Precision::kFp32
                                                                  ? CUDNN_FMA_MATH
                                                                  : CUDNN_DEFAULT_MATH));
  return shape;
}

const float* Convolver::PackFilter(const ops::Convolution& convolution, const float* weight) {
  auto* packed = context_->Reserve<float>(Space::kFilter, convolution.Weights());
  context_->Launch(ops::Transpose{weight, packed, convolution.out, convolution.window.channels,
                                  convolution.Taps()});
  return packed;
}

template <typename Performance, auto kRank, auto kMeasure, auto kRun, typename Algorithm,
          typename A, typename B, typename C>
void Convolver::Pass(const Shape& shape, Choice<Algorithm>& choice, Operand<A, const float> first,
                     Operand<B, const float> second, Operand<C, float> out) {
  if (!context_->ok()) return;
  const auto ask = [&](auto function, auto... rest) {
    return function(cudnn_.handle, first.descriptor, second.descriptor, shape.convolution.handle,
                    out.descriptor, rest...);
  };
  if (!choice.algorithm.has_value()) {
    std::array<Performance, 16> ranked{};
    int count = 0;
    Check(ask(kRank, static_cast<int>(ranked.size()), &count, ranked.data()));
    for (int i = 0; i < count && !choice.algorithm.has_value(); ++i) {
      if (ranked[i].status == CUDNN_STATUS_SUCCESS &&
          ask(kMeasure, ranked[i].algo, &choice.workspace) == CUDNN_STATUS_SUCCESS &&
          choice.workspace <= kLargestWorkspace)
        choice.algorithm = ranked[i].algo;
    }
  }
  if (!choice.algorithm.has_value()) return Check(CUDNN_STATUS_NOT_SUPPORTED);
  const Algorithm algorithm = *choice.algorithm;

  const void* a = shape.narrow ? context_->Narrowed(Space::kFirstInput, first.values, first.size)
                               : first.values;
  const void* b = shape.narrow ? context_->Narrowed(Space::kSecondInput, second.values, second.size)
                               : second.values;
  auto* narrow_out = context_->Reserve<uint16_t>(Space::kOutput, shape.narrow ? out.size : 0);
  void* workspace = context_->Reserve<char>(Space::kWorkspace, choice.workspace);
  if (!context_->ok()) return;
  Check(kRun(cudnn_.handle, &kOne, first.descriptor, a, second.descriptor, b,
             shape.convolution.handle, algorithm, workspace, choice.workspace, &kZero,
             out.descriptor, shape.narrow ? static_cast<void*>(narrow_out) : out.values));
  if (shape.narrow)
    context_->Check(Launch(Widen{narrow_out, out.values, out.size}, context_->stream()),
                    "convolving");
}

void Convolver::Run(const ops::Convolve& op, Precision precision) {
  Shape& s = Describe(op.shape, precision);
  Pass<cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7,
       cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward>(
      s, s.forward, Operand{s.x.handle, op.x, InSize(op.shape)},
      Operand{s.filter.handle, PackFilter(op.shape, op.weight), op.shape.Weights()},
      Operand{s.y.handle, op.y, OutSize(op.shape)});
  context_->Launch(op);
}

void Convolver::Run(const ops::ConvolveBackwardInput& op, Precision precision) {
  Shape& s = Describe(op.shape, precision);
  Pass<cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7,
       cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData>(
      s, s.backward_input,
      Operand{s.filter.handle, PackFilter(op.shape, op.weight), op.shape.Weights()},
      Operand{s.y.handle, op.dy, OutSize(op.shape)}, Operand{s.x.handle, op.dx, InSize(op.shape)});
}

void Convolver::Run(const ops::ConvolveBackwardWeight& op, Precision precision) {
  Shape& s = Describe(op.shape, precision);
  auto* packed = context_->Reserve<float>(Space::kFilter, op.shape.Weights());
  Pass<cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
       cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter>(
      s, s.backward_weight, Operand{s.x.handle, op.x, InSize(op.shape)},
      Operand{s.y.handle, op.dy, OutSize(op.shape)},
      Operand{s.filter.handle, packed, op.shape.Weights()});
  context_->Launch(
      ops::Transpose{packed, op.dweight, op.shape.out, op.shape.Taps(), op.shape.window.channels});
}

}  // namespace tandem::cuda
