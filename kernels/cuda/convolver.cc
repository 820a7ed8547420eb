#include "kernels/cuda/convolver.h"

#include "absl/strings/str_cat.h"
#include "kernels/cuda/launch.h"

namespace tandem::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr size_t kLargestWorkspace = size_t{1} << 30;

}  // namespace

Convolver::~Convolver() {
  for (const auto& [key, shape] : shapes_) {
    cudnnDestroyTensorDescriptor(shape.x);
    cudnnDestroyTensorDescriptor(shape.y);
    cudnnDestroyFilterDescriptor(shape.filter);
    cudnnDestroyConvolutionDescriptor(shape.convolution);
  }
  cudaFree(workspace_.data);
  cudaFree(filter_.data);
  if (handle_ != nullptr) cudnnDestroy(handle_);
}

absl::Status Convolver::Start() {
  Check(cudnnCreate(&handle_));
  if (status_.ok()) Check(cudnnSetStream(handle_, stream_));
  return status_;
}

void Convolver::Check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  status_.Update(absl::InternalError(absl::StrCat("cuDNN failed: ", cudnnGetErrorString(status))));
}

void Convolver::Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  status_.Update(
      absl::InternalError(absl::StrCat("a convolution failed: ", cudaGetErrorString(error))));
}

void Convolver::Reserve(Space& space, size_t bytes) {
  if (bytes <= space.bytes) return;
  // Queued work may still be using the old one.
  Check(cudaStreamSynchronize(stream_));
  Check(cudaFree(space.data));
  space = {};
  Check(cudaMalloc(&space.data, bytes));
  if (status_.ok()) space.bytes = bytes;
}

Convolver::Shape& Convolver::Describe(const ops::Convolution& convolution) {
  const ops::Window& w = convolution.window;
  const auto [entry, is_new] = shapes_.try_emplace(
      {w.batch, w.height, w.width, w.channels, w.kernel, w.stride, w.padding, convolution.out});
  Shape& shape = entry->second;
  if (!is_new) return shape;
  Check(cudnnCreateTensorDescriptor(&shape.x));
  Check(cudnnCreateTensorDescriptor(&shape.y));
  Check(cudnnCreateFilterDescriptor(&shape.filter));
  Check(cudnnCreateConvolutionDescriptor(&shape.convolution));
  if (!status_.ok()) return shape;
  // Sizes are given channels first, whatever the layout.
  Check(cudnnSetTensor4dDescriptor(shape.x, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, w.batch,
                                   w.channels, w.height, w.width));
  Check(cudnnSetTensor4dDescriptor(shape.y, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, w.batch,
                                   convolution.out, w.OutHeight(), w.OutWidth()));
  Check(cudnnSetFilter4dDescriptor(shape.filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                   convolution.out, w.channels, w.kernel, w.kernel));
  Check(cudnnSetConvolution2dDescriptor(shape.convolution, w.padding, w.padding, w.stride, w.stride,
                                        1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  // The default would allow TF32, which has 11 significant bits.
  Check(cudnnSetConvolutionMathType(shape.convolution, CUDNN_FMA_MATH));
  Reserve(filter_, convolution.Weights() * sizeof(float));
  return shape;
}

template <typename Performance, typename Algorithm, typename Rank, typename Measure>
void Convolver::Choose(std::optional<Algorithm>& algorithm, Rank rank, Measure measure) {
  if (algorithm.has_value() || !status_.ok()) return;
  std::array<Performance, 16> ranked{};
  int count = 0;
  Check(rank(static_cast<int>(ranked.size()), &count, ranked.data()));
  for (int i = 0; i < count; ++i) {
    size_t bytes = 0;
    if (ranked[i].status == CUDNN_STATUS_SUCCESS &&
        measure(ranked[i].algo, &bytes) == CUDNN_STATUS_SUCCESS && bytes <= kLargestWorkspace) {
      algorithm = ranked[i].algo;
      Reserve(workspace_, bytes);
      return;
    }
  }
  Check(CUDNN_STATUS_NOT_SUPPORTED);
}

void Convolver::PackFilter(const ops::Convolution& convolution, const float* weight) {
  Check(Launch(ops::Transpose{weight, static_cast<float*>(filter_.data), convolution.out,
                              convolution.window.channels, convolution.Taps()},
               stream_));
}

absl::Status Convolver::Run(const ops::Convolve& op) {
  Shape& s = Describe(op.shape);
  Choose<cudnnConvolutionFwdAlgoPerf_t>(
      s.forward,
      [&](auto... rest) {
        return cudnnGetConvolutionForwardAlgorithm_v7(handle_, s.x, s.filter, s.convolution, s.y,
                                                      rest...);
      },
      [&](auto... rest) {
        return cudnnGetConvolutionForwardWorkspaceSize(handle_, s.x, s.filter, s.convolution, s.y,
                                                       rest...);
      });
  if (!status_.ok()) return status_;
  PackFilter(op.shape, op.weight);
  Check(cudnnConvolutionForward(handle_, &kOne, s.x, op.x, s.filter, filter_.data, s.convolution,
                                *s.forward, workspace_.data, workspace_.bytes, &kZero, s.y, op.y));
  return status_;
}

absl::Status Convolver::Run(const ops::ConvolveBackwardInput& op) {
  Shape& s = Describe(op.shape);
  Choose<cudnnConvolutionBwdDataAlgoPerf_t>(
      s.backward_input,
      [&](auto... rest) {
        return cudnnGetConvolutionBackwardDataAlgorithm_v7(handle_, s.filter, s.y, s.convolution,
                                                           s.x, rest...);
      },
      [&](auto... rest) {
        return cudnnGetConvolutionBackwardDataWorkspaceSize(handle_, s.filter, s.y, s.convolution,
                                                            s.x, rest...);
      });
  if (!status_.ok()) return status_;
  PackFilter(op.shape, op.weight);
  Check(cudnnConvolutionBackwardData(handle_, &kOne, s.filter, filter_.data, s.y, op.dy,
                                     s.convolution, *s.backward_input, workspace_.data,
                                     workspace_.bytes, &kZero, s.x, op.dx));
  return status_;
}

absl::Status Convolver::Run(const ops::ConvolveBackwardWeight& op) {
  Shape& s = Describe(op.shape);
  Choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
      s.backward_weight,
      [&](auto... rest) {
        return cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle_, s.x, s.y, s.convolution,
                                                             s.filter, rest...);
      },
      [&](auto... rest) {
        return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle_, s.x, s.y, s.convolution,
                                                              s.filter, rest...);
      });
  if (!status_.ok()) return status_;
  Check(cudnnConvolutionBackwardFilter(handle_, &kOne, s.x, op.x, s.y, op.dy, s.convolution,
                                       *s.backward_weight, workspace_.data, workspace_.bytes,
                                       &kZero, s.filter, filter_.data));
  Check(Launch(ops::Transpose{static_cast<const float*>(filter_.data), op.dweight, op.shape.out,
                              op.shape.Taps(), op.shape.window.channels},
               stream_));
  return status_;
}

}  // namespace tandem::cuda
