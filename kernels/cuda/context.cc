#include "kernels/cuda/context.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/cuda/launch.h"

namespace tandem::cuda {

void Context::Start() {
  Check(cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking), "making a stream");
}

bool Context::Check(cudaError_t error, const char* doing) {
  return error == cudaSuccess || Fail(doing, cudaGetErrorString(error));
}

bool Context::Check(cublasStatus_t error, const char* doing) {
  return error == CUBLAS_STATUS_SUCCESS ||
         Fail(doing, cublasGetStatusString(error), error != CUBLAS_STATUS_NOT_SUPPORTED);
}

bool Context::Check(cudnnStatus_t error, const char* doing) {
  return error == CUDNN_STATUS_SUCCESS ||
         Fail(doing, cudnnGetErrorString(error),
              CUDNN_STATUS_CATEGORY(error) != CUDNN_STATUS_NOT_SUPPORTED);
}

bool Context::Fail(const char* doing, const char* cause, bool lasting) {
  (lasting ? broken_ : refusal_)
      .Update(absl::InternalError(absl::StrCat("CUDA failed while ", doing, ": ", cause)));
  return false;
}

absl::Status Context::TakeStatus() {
  return broken_.ok() ? std::exchange(refusal_, absl::OkStatus()) : broken_;
}

void* Context::ReserveBytes(Space space, size_t bytes) {
  Buffer& buffer = buffers_[static_cast<size_t>(space)];
  if (bytes <= buffer.bytes || !ok()) return buffer.data.handle;
  Release(buffer);
  void* data = nullptr;
  if (const cudaError_t error = cudaMalloc(&data, bytes); error != cudaSuccess) {
    refusal_ = absl::ResourceExhaustedError(
        absl::StrCat(OutOfMemory(error, bytes).message(), "; use a smaller model or batch"));
    return nullptr;
  }
  buffer.bytes = bytes;
  return buffer.data.handle = data;
}

void Context::Release(Buffer& buffer) {
  Check(cudaStreamSynchronize(stream()), "finishing queued work");
  Check(cudaFree(std::exchange(buffer.data.handle, nullptr)), "freeing memory");
  buffer.bytes = 0;
}

void Context::ReleaseSpaces() {
  for (Buffer& buffer : buffers_) Release(buffer);
}

void Context::Launch(const ops::Op& op) {
  auto* parts = Reserve<float>(Space::kParts, kParts);
  if (ok()) Check(cuda::Launch(op, stream(), parts), "launching a kernel");
}

const void* Context::Narrowed(Space space, const float* x, int64_t n) {
  auto* y = Reserve<uint16_t>(space, n);
  if (ok()) Check(cuda::Launch(Narrow{x, y, n}, stream()), "rounding to bf16");
  return y;
}

absl::Status OutOfMemory(cudaError_t error, size_t bytes) {
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  cudaGetLastError();
  return absl::ResourceExhaustedError(
      absl::StrFormat("%s: %.2f GB more was needed, and %.2f of the GPU's %.2f GB was free",
                      cudaGetErrorString(error), static_cast<double>(bytes) / 1e9,
                      static_cast<double>(free) / 1e9, static_cast<double>(total) / 1e9));
}

}  // namespace tandem::cuda
