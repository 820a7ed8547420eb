// cuDNN, loaded at its first use, and its handle on the compute stream. Not thread-safe.
#pragma once

#include <cudnn.h>

#include <optional>
#include <string_view>

#include "kernels/cuda/context.h"
#include "kernels/cuda/libraries.h"

namespace tandem::cuda {

struct Cudnn : FunctionTable {
  TANDEM_FUNCTION(cudnnConvolutionBackwardData);
  TANDEM_FUNCTION(cudnnConvolutionBackwardFilter);
  TANDEM_FUNCTION(cudnnConvolutionForward);
  TANDEM_FUNCTION(cudnnCreate);
  TANDEM_FUNCTION(cudnnCreateConvolutionDescriptor);
  TANDEM_FUNCTION(cudnnCreateFilterDescriptor);
  TANDEM_FUNCTION(cudnnCreateTensorDescriptor);
  TANDEM_FUNCTION(cudnnDestroy);
  TANDEM_FUNCTION(cudnnDestroyConvolutionDescriptor);
  TANDEM_FUNCTION(cudnnDestroyFilterDescriptor);
  TANDEM_FUNCTION(cudnnDestroyTensorDescriptor);
  TANDEM_FUNCTION(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  TANDEM_FUNCTION(cudnnGetConvolutionBackwardDataWorkspaceSize);
  TANDEM_FUNCTION(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  TANDEM_FUNCTION(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TANDEM_FUNCTION(cudnnGetConvolutionForwardAlgorithm_v7);
  TANDEM_FUNCTION(cudnnGetConvolutionForwardWorkspaceSize);
  TANDEM_FUNCTION(cudnnGetErrorString);
  TANDEM_FUNCTION(cudnnSetConvolution2dDescriptor);
  TANDEM_FUNCTION(cudnnSetConvolutionMathType);
  TANDEM_FUNCTION(cudnnSetFilter4dDescriptor);
  TANDEM_FUNCTION(cudnnSetStream);
  TANDEM_FUNCTION(cudnnSetTensor4dDescriptor);
};

class CudnnHandle {
 public:
  explicit CudnnHandle(Context* context) : context_(context) {}

  // Returns whether the rest may be used. If not, the context has the cause.
  bool Start() {
    if (context_->ok() && handle_.get() == nullptr) {
      const absl::StatusOr<Cudnn> api = LoadFunctions<Cudnn>(Library::kCudnn);
      context_->Refuse(api.status());
      if (api.ok() &&
          Check(handle_.Make(api_.emplace(*api).cudnnCreate, api->cudnnDestroy), "starting cuDNN"))
        Check(api->cudnnSetStream(get(), context_->stream()), "starting cuDNN");
    }
    return context_->ok();
  }

  const Cudnn& api() const { return *api_; }
  cudnnHandle_t get() const { return handle_.get(); }

  bool Check(cudnnStatus_t status, std::string_view doing) {
    if (status == CUDNN_STATUS_SUCCESS) return true;
    context_->Fail(doing, api_->cudnnGetErrorString(status),
                   CUDNN_STATUS_CATEGORY(status) != CUDNN_STATUS_NOT_SUPPORTED);
    return false;
  }

 private:
  Context* context_;
  std::optional<Cudnn> api_;
  Owned<cudnnHandle_t> handle_;
};

}  // namespace tandem::cuda
