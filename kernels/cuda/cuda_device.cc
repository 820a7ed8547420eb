// The CUDA back end: cuBLAS for products, cuDNN for convolutions, launch.cu for the rest. It is
// built as a plug-in.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/blas_arguments.h"
#include "kernels/cuda/convolver.h"
#include "kernels/cuda/launch.h"
#include "kernels/device.h"

namespace tandem::cuda {
namespace {

// Uses the thread's current GPU: the first visible one, unless a guest's program has chosen
// another.
class CudaDevice final : public Device {
 public:
  CudaDevice() = default;
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  ~CudaDevice() override {
    convolver_.reset();
    if (blas_ != nullptr) cublasDestroy(blas_);
    if (copy_ != nullptr) cudaStreamDestroy(copy_);
    if (compute_ != nullptr) cudaStreamDestroy(compute_);
  }

  absl::Status Start() {
    cudaDeviceProp properties{};
    int ordinal = 0;
    if (!Check(cudaGetDevice(&ordinal), "looking for a GPU") ||
        !Check(cudaGetDeviceProperties(&properties, ordinal), "looking for a GPU"))
      return status_;
    description_ = absl::StrCat("CUDA (", properties.name, ")");
    if (properties.major * 10 + properties.minor < 75) {
      return absl::FailedPreconditionError(
          absl::StrCat(properties.name, " is older than compute capability 7.5"));
    }
    if (Check(cudaStreamCreateWithFlags(&compute_, cudaStreamNonBlocking), "making a stream") &&
        Check(cudaStreamCreateWithFlags(&copy_, cudaStreamNonBlocking), "making a stream") &&
        Check(cublasCreate(&blas_), "starting cuBLAS")) {
      Check(cublasSetStream(blas_, compute_), "starting cuBLAS");
      convolver_ = std::make_unique<Convolver>(compute_);
      status_.Update(convolver_->Start());
    }
    return status_;
  }

  std::string Description() const override { return description_; }
  bool SharesHostMemory() const override { return false; }

  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    void* data = nullptr;
    const cudaError_t error =
        memory == Memory::kDevice ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
    if (error != cudaSuccess) {
      // Clears the error: a job that does not fit must not poison the next one.
      cudaGetLastError();
      return absl::ResourceExhaustedError(cudaGetErrorString(error));
    }
    if (memory == Memory::kPinned) {
      std::memset(data, 0, bytes);
    } else {
      // Either stream may use the buffer first.
      Check(cudaMemsetAsync(data, 0, bytes, copy_), "clearing memory");
      Check(cudaStreamSynchronize(copy_), "clearing memory");
    }
    return data;
  }

  void Free(Memory memory, void* data) override {
    Check(cudaDeviceSynchronize(), "finishing queued work");
    Check(memory == Memory::kDevice ? cudaFree(data) : cudaFreeHost(data), "freeing memory");
  }

  void Run(const ops::Op& op) override {
    std::visit(
        [this]<typename Op>(const Op& alternative) {
          if constexpr (std::is_same_v<Op, ops::Gemm>) {
            Multiply(ToBlas(alternative));
          } else if constexpr (std::is_same_v<Op, ops::BatchedGemm>) {
            for (int i = 0; i < alternative.outer; ++i) Multiply(ToBlas(alternative, i));
          } else if constexpr (requires { convolver_->Run(alternative); }) {
            status_.Update(convolver_->Run(alternative));
          }
        },
        op);
    Check(Launch(op, compute_), "launching a kernel");
  }

  void Copy(void* to, const void* from, size_t bytes) override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, copy_), "copying");
  }

  std::unique_ptr<Event> NewEvent() override { return std::make_unique<CudaEvent>(this); }

 private:
  class CudaEvent final : public Event {
   public:
    explicit CudaEvent(CudaDevice* device) : device_(device) {
      device_->Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "making an event");
    }
    CudaEvent(const CudaEvent&) = delete;
    CudaEvent& operator=(const CudaEvent&) = delete;
    ~CudaEvent() override {
      if (event_ != nullptr) cudaEventDestroy(event_);
    }

    void Record(Stream stream) override {
      device_->Check(cudaEventRecord(event_, device_->Handle(stream)), "recording an event");
    }
    void Block(Stream stream) override {
      device_->Check(cudaStreamWaitEvent(device_->Handle(stream), event_, 0), "ordering streams");
    }
    absl::Status Wait() override {
      device_->Check(cudaEventSynchronize(event_), "running queued work");
      return device_->status_;
    }

   private:
    CudaDevice* device_;
    cudaEvent_t event_ = nullptr;
  };

  cudaStream_t Handle(Stream stream) const { return stream == Stream::kCopy ? copy_ : compute_; }

  void Multiply(const BlasArguments& x) {
    const float one = 1;
    const float zero = 0;
    Check(cublasSgemmStridedBatched(blas_, x.a.transpose ? CUBLAS_OP_T : CUBLAS_OP_N,
                                    x.b.transpose ? CUBLAS_OP_T : CUBLAS_OP_N, x.m, x.n, x.k, &one,
                                    x.a.data, x.a.leading, x.a.stride, x.b.data, x.b.leading,
                                    x.b.stride, &zero, x.c, x.c_leading, x.c_stride, x.count),
          "multiplying matrices");
  }

  // These keep the first error, and return whether the call succeeded.
  bool Check(cudaError_t error, const char* doing) {
    return error == cudaSuccess || Fail(doing, cudaGetErrorString(error));
  }
  bool Check(cublasStatus_t error, const char* doing) {
    return error == CUBLAS_STATUS_SUCCESS || Fail(doing, cublasGetStatusString(error));
  }
  bool Fail(const char* doing, const char* cause) {
    status_.Update(absl::InternalError(absl::StrCat("CUDA failed while ", doing, ": ", cause)));
    return false;
  }

  std::string description_;
  cudaStream_t compute_ = nullptr;
  cudaStream_t copy_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  std::unique_ptr<Convolver> convolver_;
  absl::Status status_;
};

}  // namespace

extern "C" void TandemCreateDeviceV1(absl::StatusOr<std::unique_ptr<Device>>* result) {
  auto device = std::make_unique<CudaDevice>();
  if (const absl::Status started = device->Start(); started.ok()) {
    *result = std::move(device);
  } else {
    *result = started;
  }
}

}  // namespace tandem::cuda
