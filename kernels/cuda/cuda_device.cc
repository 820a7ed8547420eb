// The CUDA back end: cuBLASLt for products, cuDNN for convolutions and attention, and launch.cu for
// the rest. It is built as a plug-in.

#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/attention_runner.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/convolver.h"
#include "kernels/cuda/graph_cache.h"
#include "kernels/cuda/multiplier.h"
#include "kernels/plugin.h"

namespace tandem::cuda {
namespace {

constexpr size_t kStagingBytes = 4 << 20;

// CUDA itself would blame the driver's version where there is no driver.
absl::Status CheckDriver() {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version / 1000 >= CUDART_VERSION / 1000) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      version == 0 ? "NVIDIA's driver (libcuda.so.1) was not found"
                   : absl::StrCat("NVIDIA's driver is too old: it supports CUDA ", version / 1000,
                                  ".", version % 1000 / 10, " and not 13"),
      "; install release 580 or later"));
}

// Uses the thread's current GPU: the first visible one, unless a guest's program has chosen
// another.
class CudaDevice final : public Device {
 public:
  absl::Status Start(Plugin::Warn warn) {
    if (absl::Status driver = CheckDriver(); !driver.ok()) return driver;
    cudaDeviceProp properties{};
    int ordinal = 0;
    if (!Check(cudaGetDevice(&ordinal), "looking for a GPU") ||
        !Check(cudaGetDeviceProperties(&properties, ordinal), "looking for a GPU"))
      return context_.TakeStatus();
    name_ = properties.name;
    if (properties.major * 10 + properties.minor < 75)
      return absl::FailedPreconditionError(name_ + " is older than compute capability 7.5");
    context_.Start(properties.major, warn);
    for (Owned<cudaStream_t>* stream : {&copy_, &input_}) {
      Check(stream->Make(cudaStreamCreateWithFlags, cudaStreamDestroy, cudaStreamNonBlocking),
            "making a stream");
    }
    Check(staging_.Make(cudaMallocHost, cudaFreeHost, kStagingBytes), "pinning memory");
    return context_.TakeStatus();
  }

  std::string Description() const override {
    const Precision precision = context_.precision();
    return absl::StrCat("CUDA (", name_,
                        precision == Precision::kFp32 ? "" : absl::StrCat(", ", NameOf(precision)),
                        ")");
  }
  bool SharesHostMemory() const override { return false; }

  Precision SetPrecision(Precision wanted) override {
    // Tensor cores have had TF32 and bf16 since Ampere.
    context_.SetPrecision(context_.major() >= 8 ? wanted : Precision::kFp32);
    return context_.precision();
  }

  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    void* data = nullptr;
    const cudaError_t error =
        memory == Memory::kDevice ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
    if (error != cudaSuccess) {
      absl::Status status = context_.AllocationError(error, bytes);
      if (memory == Memory::kDevice || !absl::IsResourceExhausted(status)) return status;
      return absl::ResourceExhaustedError(
          absl::StrCat("the host cannot pin ", bytes, " more bytes"));
    }
    if (memory == Memory::kPinned) {
      std::memset(data, 0, bytes);
    } else {
      // Any stream may use the buffer first.
      Check(cudaMemsetAsync(data, 0, bytes, copy_.get()), "clearing memory");
      Check(cudaStreamSynchronize(copy_.get()), "clearing memory");
    }
    return data;
  }

  void Free(Memory memory, void* data) override {
    graphs_.Flush();
    Check(cudaDeviceSynchronize(), "running queued work");
    Check(memory == Memory::kDevice ? cudaFree(data) : cudaFreeHost(data), "freeing memory");
  }

  absl::Span<char> StagingBuffer() override {
    return {static_cast<char*>(staging_.get()), kStagingBytes};
  }

  void RunOn(Stream stream, const ops::Op& op) override {
    if (stream == Stream::kCompute) return graphs_.Run(op);
    context_.Launch(op, Handle(stream));
  }
  void BeginGraph() override { graphs_.Begin(); }
  void EndGraph() override { graphs_.End(); }

  void Copy(Stream stream, void* to, const void* from, size_t bytes) override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Handle(stream)), "copying");
  }

  std::unique_ptr<Event> NewEvent() override { return std::make_unique<CudaEvent>(this); }

 private:
  class CudaEvent final : public Event {
   public:
    explicit CudaEvent(CudaDevice* device) : device_(device) {
      device_->Check(
          event_.Make(cudaEventCreateWithFlags, cudaEventDestroy, cudaEventDisableTiming),
          "making an event");
    }

    void Record(Stream stream) override {
      device_->Check(cudaEventRecord(event_.get(), device_->Handle(stream)), "recording an event");
    }
    void Block(Stream stream) override {
      device_->Check(cudaStreamWaitEvent(device_->Handle(stream), event_.get(), 0),
                     "ordering streams");
    }
    absl::Status Wait() override {
      device_->Check(cudaEventSynchronize(event_.get()), "running queued work");
      return device_->context_.TakeStatus();
    }

   private:
    CudaDevice* device_;
    Owned<cudaEvent_t> event_;
  };

  void Compute(const ops::Op& op) {
    std::visit(
        [&]<typename Op>(const Op& own) {
          if constexpr (std::is_same_v<Op, ops::Gemm>) {
            multiplier_.Run(own);
          } else if constexpr (ops::IsConvolution<Op>) {
            convolver_.Run(own);
          } else if constexpr (ops::IsAttention<Op>) {
            attention_.Run(own);
          } else {
            context_.Launch(op);
          }
        },
        op);
  }

  // The stream, with all of its ops so far in it.
  cudaStream_t Handle(Stream stream) {
    if (stream != Stream::kCompute) return stream == Stream::kCopy ? copy_.get() : input_.get();
    graphs_.Flush();
    return context_.stream();
  }
  bool Check(cudaError_t error, const char* doing) { return context_.Check(error, doing); }

  std::string name_;
  Context context_;
  Owned<cudaStream_t> copy_;
  Owned<cudaStream_t> input_;
  Owned<void*> staging_;
  CudnnHandle cudnn_{&context_};
  Multiplier multiplier_{&context_};
  Convolver convolver_{&context_, &cudnn_};
  AttentionRunner attention_{&context_, &cudnn_, &multiplier_};
  GraphCache graphs_{&context_, [this](const ops::Op& op) { Compute(op); }};
};

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(Plugin::Warn warn) {
  auto device = std::make_unique<CudaDevice>();
  if (absl::Status started = device->Start(warn); !started.ok()) return started;
  return device;
}

template <typename Table>
Plugin::Library Report(const char* name, Library library) {
  const absl::StatusOr<Table> table = LoadFunctions<Table>(library);
  if (!table.ok()) return {name, table.status()};
  return {name, table->library.path};
}

std::vector<Plugin::Library> LoadLibraries() {
  struct NoFunctions : FunctionTable {};
  return {Report<CublasLt>("cuBLASLt", Library::kCublasLt),
          Report<NoFunctions>("NVRTC", Library::kNvrtc), Report<Cudnn>("cuDNN", Library::kCudnn),
          Report<NoFunctions>("Fused attention", Library::kSdpa)};
}

}  // namespace

extern "C" const Plugin kTandemPluginV3 = {OpenDevice, LoadLibraries};

}  // namespace tandem::cuda
