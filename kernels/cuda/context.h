// What the parts of the CUDA back end share: the compute stream, scratch memory and the first
// error.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/ops/ops.h"

namespace tandem::cuda {

// Owns a library's handle or descriptor. `&owned.handle` goes to the call that makes it.
template <typename Handle, auto kDestroy>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle != nullptr) kDestroy(handle);
  }

  Handle handle = nullptr;
};

// Ops run one after another, so all of them share these buffers.
enum class Space : uint8_t { kWorkspace, kParts, kFilter, kFirstInput, kSecondInput, kOutput };

class Context {
 public:
  void Start();
  cudaStream_t stream() const { return stream_.handle; }

  // These keep the first error, and return whether the call succeeded.
  bool Check(cudaError_t error, const char* doing);
  bool Check(cublasStatus_t error, const char* doing);
  bool Check(cudnnStatus_t error, const char* doing);
  // While this is false, ops are skipped.
  bool ok() const { return broken_.ok() && refusal_.ok(); }
  // A shortage of scratch memory and a call that a library does not support leave the GPU sound,
  // and are reported once. Any other error is for good.
  absl::Status TakeStatus();

  // Aligned to 256 bytes. It waits for queued work only when the buffer has to grow, which is in a
  // job's first step. Check ok() before using it.
  template <typename T>
  T* Reserve(Space space, size_t count) {
    return static_cast<T*>(ReserveBytes(space, count * sizeof(T)));
  }
  // Gives back what the last job's shapes needed.
  void ReleaseSpaces();

  void Launch(const ops::Op& op);
  // A copy of x[n] in bf16.
  const void* Narrowed(Space space, const float* x, int64_t n);

 private:
  struct Buffer {
    Owned<void*, cudaFree> data;
    size_t bytes = 0;
  };

  void* ReserveBytes(Space space, size_t bytes);
  void Release(Buffer& buffer);
  bool Fail(const char* doing, const char* cause, bool lasting = true);

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<Buffer, 6> buffers_;
  absl::Status broken_;
  absl::Status refusal_;
};

// The error of an allocation that has failed, with the sizes. It clears CUDA's record of it, so
// that a job that does not fit cannot fail the next one.
absl::Status OutOfMemory(cudaError_t error, size_t bytes);

}  // namespace tandem::cuda
