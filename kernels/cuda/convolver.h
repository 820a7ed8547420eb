// Runs convolutions through cuDNN, in fp32. Descriptors and an algorithm are chosen the first time
// a shape is seen, and kept. Not thread-safe.
#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <array>
#include <cstddef>
#include <map>
#include <optional>

#include "absl/status/status.h"
#include "kernels/ops/convolution.h"

namespace tandem::cuda {

class Convolver {
 public:
  explicit Convolver(cudaStream_t stream) : stream_(stream) {}
  Convolver(const Convolver&) = delete;
  Convolver& operator=(const Convolver&) = delete;
  ~Convolver();

  absl::Status Start();

  // Leaves the bias and the ReLU to the caller. Each returns the first error that there has been.
  absl::Status Run(const ops::Convolve& op);
  absl::Status Run(const ops::ConvolveBackwardInput& op);
  absl::Status Run(const ops::ConvolveBackwardWeight& op);

 private:
  struct Shape {
    cudnnTensorDescriptor_t x = nullptr;
    cudnnTensorDescriptor_t y = nullptr;
    cudnnFilterDescriptor_t filter = nullptr;
    cudnnConvolutionDescriptor_t convolution = nullptr;
    std::optional<cudnnConvolutionFwdAlgo_t> forward;
    std::optional<cudnnConvolutionBwdDataAlgo_t> backward_input;
    std::optional<cudnnConvolutionBwdFilterAlgo_t> backward_weight;
  };

  struct Space {
    void* data = nullptr;
    size_t bytes = 0;
  };

  Shape& Describe(const ops::Convolution& convolution);
  // Takes the best of the algorithms that `rank` lists which works in plain fp32, and reserves the
  // workspace that `measure` says it needs.
  template <typename Performance, typename Algorithm, typename Rank, typename Measure>
  void Choose(std::optional<Algorithm>& algorithm, Rank rank, Measure measure);
  void Reserve(Space& space, size_t bytes);
  // cuDNN takes channels-last images only with channels-last filters, which are kept in filter_.
  void PackFilter(const ops::Convolution& convolution, const float* weight);
  void Check(cudnnStatus_t status);
  void Check(cudaError_t error);

  cudaStream_t stream_;
  cudnnHandle_t handle_ = nullptr;
  std::map<std::array<int, 8>, Shape> shapes_;
  Space workspace_;
  Space filter_;
  absl::Status status_;
};

}  // namespace tandem::cuda
