// The CUDA back end: cuBLAS for products, cuDNN for convolutions, launch.cu for the rest. It is
// built as a plug-in.

#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/convolver.h"
#include "kernels/cuda/multiplier.h"
#include "kernels/device.h"

namespace tandem::cuda {
namespace {

// Uses the thread's current GPU: the first visible one, unless a guest's program has chosen
// another.
class CudaDevice final : public Device {
 public:
  absl::Status Start() {
    cudaDeviceProp properties{};
    // Otherwise CUDA would blame the driver's version.
    if (int version = 0; cudaDriverGetVersion(&version) == cudaSuccess && version == 0)
      return absl::FailedPreconditionError("no NVIDIA driver is installed");
    int ordinal = 0;
    if (!Check(cudaGetDevice(&ordinal), "looking for a GPU") ||
        !Check(cudaGetDeviceProperties(&properties, ordinal), "looking for a GPU"))
      return context_.TakeStatus();
    name_ = properties.name;
    if (properties.major * 10 + properties.minor < 75)
      return absl::FailedPreconditionError(name_ + " is older than compute capability 7.5");
    rounds_faster_ = properties.major >= 8;
    context_.Start();
    for (cudaStream_t* stream : {&copy_.handle, &input_.handle})
      Check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "making a stream");
    multiplier_.Start();
    convolver_.Start();
    return context_.TakeStatus();
  }

  std::string Description() const override {
    return absl::StrCat(
        "CUDA (", name_,
        precision_ == Precision::kFp32 ? "" : absl::StrCat(", ", NameOf(precision_)), ")");
  }
  bool SharesHostMemory() const override { return false; }

  // Each job starts with this call.
  Precision SetPrecision(Precision wanted) override {
    context_.ReleaseSpaces();
    return precision_ = rounds_faster_ ? wanted : Precision::kFp32;
  }

  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    void* data = nullptr;
    const cudaError_t error =
        memory == Memory::kDevice ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
    if (error != cudaSuccess) {
      const absl::Status status = OutOfMemory(error, bytes);
      return memory == Memory::kDevice ? status
                                       : absl::ResourceExhaustedError(absl::StrCat(
                                             "the host cannot pin ", bytes, " more bytes"));
    }
    if (memory == Memory::kPinned) {
      std::memset(data, 0, bytes);
    } else {
      // Any stream may use the buffer first.
      Check(cudaMemsetAsync(data, 0, bytes, copy_.handle), "clearing memory");
      Check(cudaStreamSynchronize(copy_.handle), "clearing memory");
    }
    return data;
  }

  void Free(Memory memory, void* data) override {
    Check(cudaDeviceSynchronize(), "finishing queued work");
    Check(memory == Memory::kDevice ? cudaFree(data) : cudaFreeHost(data), "freeing memory");
  }

  void Run(const ops::Op& op) override {
    std::visit(
        [&]<typename Op>(const Op& alternative) {
          if constexpr (requires { multiplier_.Run(alternative, precision_); }) {
            multiplier_.Run(alternative, precision_);
          } else if constexpr (ops::IsProduct<Op>) {
            convolver_.Run(alternative, precision_);
          } else {
            context_.Launch(op);
          }
        },
        op);
  }

  void Copy(Stream stream, void* to, const void* from, size_t bytes) override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Handle(stream)), "copying");
  }

  std::unique_ptr<Event> NewEvent() override { return std::make_unique<CudaEvent>(this); }

 private:
  class CudaEvent final : public Event {
   public:
    explicit CudaEvent(CudaDevice* device) : device_(device) {
      device_->Check(cudaEventCreateWithFlags(&event_.handle, cudaEventDisableTiming),
                     "making an event");
    }

    void Record(Stream stream) override {
      device_->Check(cudaEventRecord(event_.handle, device_->Handle(stream)), "recording an event");
    }
    void Block(Stream stream) override {
      device_->Check(cudaStreamWaitEvent(device_->Handle(stream), event_.handle, 0),
                     "ordering streams");
    }
    absl::Status Wait() override {
      device_->Check(cudaEventSynchronize(event_.handle), "running queued work");
      return device_->context_.TakeStatus();
    }

   private:
    CudaDevice* device_;
    Owned<cudaEvent_t, cudaEventDestroy> event_;
  };

  cudaStream_t Handle(Stream stream) const {
    return stream == Stream::kCompute ? context_.stream()
           : stream == Stream::kCopy  ? copy_.handle
                                      : input_.handle;
  }
  bool Check(cudaError_t error, const char* doing) { return context_.Check(error, doing); }

  std::string name_;
  // Whether it has tensor cores for TF32 and bf16.
  bool rounds_faster_ = false;
  Precision precision_ = Precision::kFp32;
  Context context_;
  Owned<cudaStream_t, cudaStreamDestroy> copy_;
  Owned<cudaStream_t, cudaStreamDestroy> input_;
  Multiplier multiplier_{&context_};
  Convolver convolver_{&context_};
};

}  // namespace

extern "C" void TandemCreateDeviceV2(absl::StatusOr<std::unique_ptr<Device>>* result) {
  auto device = std::make_unique<CudaDevice>();
  if (const absl::Status started = device->Start(); started.ok()) {
    *result = std::move(device);
  } else {
    *result = started;
  }
}

}  // namespace tandem::cuda
