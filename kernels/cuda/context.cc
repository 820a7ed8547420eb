#include "kernels/cuda/context.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/cuda/launch.h"
#include "kernels/size_text.h"

namespace tandem::cuda {

void Context::Start(int major, Plugin::Warn warn) {
  major_ = major;
  warn_ = warn;
  Check(stream_.Make(cudaStreamCreateWithFlags, cudaStreamDestroy, cudaStreamNonBlocking),
        "making a stream");
}

void Context::SetPrecision(Precision precision) {
  precision_ = precision;
  for (Buffer& buffer : buffers_) Release(buffer);
}

bool Context::Check(cudaError_t error, std::string_view doing) {
  if (error != cudaSuccess) Fail(doing, cudaGetErrorString(error), /*lasting=*/true);
  return error == cudaSuccess;
}

void Context::Fail(std::string_view doing, std::string_view cause, bool lasting) {
  (lasting ? broken_ : refusal_)
      .Update(absl::InternalError(
          absl::StrCat("CUDA failed while ", doing, ": ", cause,
                       lasting ? "; only a new process can use this GPU again" : "")));
}

void Context::WarnOfSlowPath(std::string_view what, std::string_view cause) const {
  warn_(absl::StrCat("the GPU takes a slower path for ", what, ": ", cause));
}

absl::Status Context::TakeStatus() {
  return broken_.ok() ? std::exchange(refusal_, absl::OkStatus()) : broken_;
}

void Context::ForgetError() {
  broken_ = refusal_ = absl::OkStatus();
  cudaGetLastError();
}

void* Context::ReserveBytes(Space space, size_t bytes) {
  Buffer& buffer = buffers_[static_cast<size_t>(space)];
  if (bytes <= buffer.bytes || !ok()) return buffer.data.get();
  Release(buffer);
  if (const cudaError_t error = buffer.data.Make(cudaMalloc, cudaFree, bytes);
      error != cudaSuccess) {
    const absl::Status status = AllocationError(error, bytes);
    if (absl::IsResourceExhausted(status)) {
      Refuse(absl::ResourceExhaustedError(
          absl::StrCat(status.message(), "; use a smaller model or batch")));
    }
    return nullptr;
  }
  buffer.bytes = bytes;
  return buffer.data.get();
}

void Context::Release(Buffer& buffer) {
  ++generation_;
  if (buffer.bytes > 0) Check(cudaStreamSynchronize(stream()), "running queued work");
  buffer = {};
}

void Context::Launch(const ops::Op& op, cudaStream_t stream) {
  const bool sums = std::visit([]<typename Op>(const Op&) { return ops::SumsColumns<Op>; }, op);
  auto* partial_sums = Reserve<float>(Space::kPartialSums, sums ? kPartialSums : 0);
  LaunchWith(op, stream, partial_sums);
}

absl::Status Context::AllocationError(cudaError_t error, size_t bytes) {
  if (error != cudaErrorMemoryAllocation) {
    Check(error, "allocating memory");
    return broken_;
  }
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  // Clears CUDA's record, so that a job that does not fit cannot fail the next one.
  cudaGetLastError();
  return absl::ResourceExhaustedError(
      absl::StrFormat("%s: %s more was needed, and %s of the GPU's %s was free",
                      cudaGetErrorString(error), SizeText(bytes), SizeText(free), SizeText(total)));
}

}  // namespace tandem::cuda
