// What the parts of the CUDA back end share: the compute stream, scratch memory, the precision and
// the first error.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/cuda/launch.h"
#include "kernels/ops/ops.h"
#include "kernels/plugin.h"

namespace tandem::cuda {

// Owns a handle or a descriptor of one of NVIDIA's libraries.
template <typename Handle>
class Owned {
 public:
  // `create(&handle, arguments...)` makes it, and `destroy(handle)` ends it. Returns what `create`
  // does.
  template <typename Create, typename Destroy, typename... Arguments>
  auto Make(Create create, Destroy destroy, Arguments... arguments) {
    Handle made = nullptr;
    const auto result = create(&made, arguments...);
    if (made != nullptr) handle_.reset(made, destroy);
    return result;
  }

  Handle get() const { return handle_.get(); }
  void reset() { handle_.reset(); }

 private:
  std::shared_ptr<std::remove_pointer_t<Handle>> handle_;
};

// Ops run one after another, so all of them share these buffers.
enum class Space : uint8_t {
  kWorkspace,
  kPartialSums,
  kAttention,
  kAttentionBias,
  kFilter,
  kFirstInput,
  kSecondInput,
  kOutput,
  kCount
};

class Context {
 public:
  // `major` is that of the GPU's compute capability.
  void Start(int major, Plugin::Warn warn);
  int major() const { return major_; }
  cudaStream_t stream() const { return stream_.get(); }

  // Starts a job, and gives back the scratch memory that the last one needed.
  void SetPrecision(Precision precision);
  Precision precision() const { return precision_; }

  // Keeps the first error, and returns whether the call succeeded.
  bool Check(cudaError_t error, std::string_view doing);
  // The error of an allocation that has failed. Only a lack of memory is ResourceExhausted, with
  // the sizes, and leaves the GPU sound. Any other cause is an earlier fault, which lasts.
  absl::Status AllocationError(cudaError_t error, size_t bytes);
  // The error of a library. One that is not `lasting` leaves the GPU sound.
  void Fail(std::string_view doing, std::string_view cause, bool lasting);
  // An op cannot be run, for want of memory or of a library. The GPU is sound.
  void Refuse(const absl::Status& status) { refusal_.Update(status); }
  // Tells the user that something will be right, but slower than it should be.
  void WarnOfSlowPath(std::string_view what, std::string_view cause) const;
  // While this is false, ops are skipped.
  bool ok() const { return broken_.ok() && refusal_.ok(); }
  // An error that leaves the GPU sound is reported once, and any other for good.
  absl::Status TakeStatus();
  // For an error of work that was only being recorded, and that will be run again.
  void ForgetError();

  // Aligned to 256 bytes. It waits for queued work only when the buffer has to grow, which is in a
  // job's first step. Check ok() before using it.
  template <typename T>
  T* Reserve(Space space, size_t count) {
    return static_cast<T*>(ReserveBytes(space, count * sizeof(T)));
  }
  // Changes whenever an op may come to run on other scratch memory or at another precision.
  int64_t generation() const { return generation_; }

  // Queues one of Tandem's own kernels.
  void Launch(const ops::Op& op, cudaStream_t stream);
  void Launch(const ops::Op& op) { Launch(op, stream()); }
  // The same, with the arguments of any function of launch.h.
  template <typename... Arguments>
  void LaunchWith(const Arguments&... arguments) {
    if (!ok()) return;
    cuda::Launch(arguments...);
    Check(cudaGetLastError(), "launching a kernel");
  }

 private:
  struct Buffer {
    Owned<void*> data;
    size_t bytes = 0;
  };

  void* ReserveBytes(Space space, size_t bytes);
  void Release(Buffer& buffer);

  int major_ = 0;
  Plugin::Warn warn_ = nullptr;
  Owned<cudaStream_t> stream_;
  Precision precision_ = Precision::kFp32;
  std::array<Buffer, static_cast<size_t>(Space::kCount)> buffers_;
  int64_t generation_ = 0;
  absl::Status broken_;
  absl::Status refusal_;
};

}  // namespace tandem::cuda
