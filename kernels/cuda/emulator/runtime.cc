// CUDA's runtime: memory, streams, events and graphs. One lock guards all of it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/cuda/emulator/emulator.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's headers declare these names.
struct CUstream_st {
  std::deque<std::function<void()>> queue;
  size_t done = 0;
  // What has been launched since a capture began.
  std::optional<std::vector<std::function<void()>>> captured;

  size_t End() const { return done + queue.size(); }
};

struct CUevent_st {
  std::shared_ptr<CUstream_st> stream;
  size_t position = 0;
};

struct CUgraph_st {
  std::vector<std::function<void()>> launches;
};

struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

namespace tandem::emulator {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(absl::StrCat("TANDEM_EMULATOR_", name).c_str());
  return value == nullptr ? "" : value;
}

[[noreturn]] void RefuseVariable(const char* name, const std::string& expected) {
  std::fprintf(stderr, "error: TANDEM_EMULATOR_%s must be %s\n", name, expected.c_str());
  std::_Exit(2);
}

std::string Words(const char* name, const std::set<std::string>& known) {
  std::string words = Variable(name);
  for (const std::string_view word :
       absl::StrSplit(words, absl::ByAnyChar(" ,"), absl::SkipEmpty())) {
    if (!known.contains(std::string(word)))
      RefuseVariable(name, "some of " + absl::StrJoin(known, ", "));
  }
  return words;
}

Settings FromEnvironment() {
  Settings s;
  for (const auto& [name, number] : {std::pair{"REVERSE", &s.reverse},
                                     {"MEMORY_MB", &s.memory_mb},
                                     {"DRIVER", &s.driver},
                                     {"FAIL_ALLOCATION", &s.fail_allocation},
                                     {"FAIL_LAUNCH", &s.fail_launch},
                                     {"SKIP_BARRIER", &s.skip_barrier},
                                     {"SKIP_STREAM_WAITS", &s.skip_stream_waits},
                                     {"IDLE", &s.idle},
                                     {"REPORT", &s.report}}) {
    if (!Variable(name).empty() && !absl::SimpleAtoi(Variable(name), number))
      RefuseVariable(name, "a whole number");
  }
  s.missing = Words("MISSING", {"cublasLt", "cudnn"});
  s.refuse = Words("REFUSE", {"epilogues", "graphs", "sdpa"});
  return s;
}

struct Buffer {
  size_t bytes;
  // The pages that hold it, without the guard page after them. Empty for pinned memory.
  char* pages = nullptr;
  size_t mapped = 0;
};
using Buffers = std::map<const char*, Buffer>;

bool Holds(const Buffers& buffers, const void* data, size_t bytes) {
  const auto* first = static_cast<const char*>(data);
  auto buffer = buffers.upper_bound(first);
  if (bytes == 0 || buffer == buffers.begin()) return bytes == 0;
  --buffer;
  return first + bytes <= buffer->first + buffer->second.bytes;
}

struct Gpu {
  ~Gpu() {
    if (settings.report == 0) return;
    std::fprintf(stderr,
                 "emulated GPU: %ld launches, %ld of graphs, %ld pinnings, %ld host waits\n",
                 counts.launches, counts.graph_launches, counts.pinnings, counts.host_waits);
  }

  size_t Capacity() const { return static_cast<size_t>(settings.memory_mb) << 20; }

  void Protect(int protection) const {
    for (const auto& [data, buffer] : memory) mprotect(buffer.pages, buffer.mapped, protection);
  }

  static void Advance(CUstream_st& stream, size_t position) {
    while (stream.done < position) {
      const std::function<void()> work = std::move(stream.queue.front());
      stream.queue.pop_front();
      ++stream.done;
      work();
    }
  }

  // Device memory is open only while its work runs.
  void RunUntil(CUstream_st& stream, size_t position) const {
    if (stream.done >= position) return;
    Protect(PROT_READ | PROT_WRITE);
    Advance(stream, position);
    Protect(PROT_NONE);
  }

  void RunAll() const {
    for (const auto& [handle, stream] : streams) RunUntil(*stream, stream->End());
  }

  // A stream for anything but a launch.
  const std::shared_ptr<CUstream_st>& Stream(cudaStream_t handle) const {
    Require(streams.contains(handle), "work must name a stream that exists");
    Require(!handle->captured.has_value(), "a capture may hold only launches");
    return streams.at(handle);
  }

  std::recursive_mutex mutex;
  Settings settings = FromEnvironment();
  Counts counts;
  Buffers memory;
  Buffers pinned;
  size_t used = 0;
  std::map<cudaStream_t, std::shared_ptr<CUstream_st>> streams;
  // After a fault, every call returns it.
  cudaError_t fault = cudaSuccess;
};

Gpu& TheGpu() {
  static Gpu gpu;
  return gpu;
}

// Runs one call of the runtime.
template <typename Body>
cudaError_t Call(Body&& body) {
  Gpu& gpu = TheGpu();
  const std::scoped_lock lock(gpu.mutex);
  body(gpu);
  return gpu.fault;
}

}  // namespace

Settings& settings() { return TheGpu().settings; }
Counts& counts() { return TheGpu().counts; }

void Reset() {
  Call([](Gpu& gpu) {
    gpu.settings = FromEnvironment();
    gpu.counts = {};
    gpu.fault = cudaSuccess;
  });
}

void Require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "emulated GPU: %s\n", rule);
  std::abort();
}

bool IsOnDevice(const void* data, size_t bytes) {
  const std::scoped_lock lock(TheGpu().mutex);
  return Holds(TheGpu().memory, data, bytes);
}

void QueueLaunch(cudaStream_t stream, std::function<void()> work) {
  Call([&](Gpu& gpu) {
    Require(gpu.streams.contains(stream), "a launch must name a stream that exists");
    if (stream->captured.has_value()) return stream->captured->push_back(std::move(work));
    const bool fails = ++gpu.counts.launches == gpu.settings.fail_launch;
    stream->queue.emplace_back([&gpu, fails, work = std::move(work)] {
      if (fails) gpu.fault = cudaErrorIllegalAddress;
      if (gpu.fault == cudaSuccess && gpu.settings.idle == 0) work();
    });
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory"
         : error == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
         : error == cudaErrorNoDevice       ? "no CUDA-capable device is detected"
                                            : "operation not supported";
}

cudaError_t cudaGetLastError() {
  return Call([](Gpu&) {});
}

cudaError_t cudaDriverGetVersion(int* version) {
  return Call([=](Gpu& gpu) { *version = static_cast<int>(gpu.settings.driver); });
}

cudaError_t cudaGetDevice(int* ordinal) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *ordinal = 0;
  return visible != nullptr && (*visible == '\0' || *visible == '-') ? cudaErrorNoDevice
                                                                     : cudaGetLastError();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*ordinal*/) {
  *properties = {.name = "emulated GPU", .major = 9};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call([=](Gpu& gpu) {
    *total = gpu.Capacity();
    *free = *total - gpu.used;
  });
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  bool granted = false;
  const cudaError_t fault = Call([&](Gpu& gpu) {
    granted = ++gpu.counts.allocations != gpu.settings.fail_allocation &&
              bytes <= gpu.Capacity() - gpu.used;
    if (!granted) return;
    const auto page = static_cast<size_t>(getpagesize());
    const size_t aligned = (bytes + 255) / 256 * 256;
    const size_t mapped = (aligned + page - 1) / page * page;
    void* pages = mmap(nullptr, mapped + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Require(pages != MAP_FAILED, "the host has too little memory for the emulated GPU");
    if (gpu.settings.idle == 0) {
      mprotect(pages, mapped, PROT_READ | PROT_WRITE);
      std::memset(pages, 0xff, mapped);
      mprotect(pages, mapped, PROT_NONE);
    }
    char* first = static_cast<char*>(pages) + mapped - aligned;
    gpu.memory[first] = {bytes, static_cast<char*>(pages), mapped};
    gpu.used += bytes;
    *data = first;
  });
  if (fault != cudaSuccess) return fault;
  return granted ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* data) {
  return Call([=](Gpu& gpu) {
    gpu.RunAll();
    const auto buffer = gpu.memory.extract(static_cast<const char*>(data));
    Require(!buffer.empty(), "cudaFree needs a result of cudaMalloc");
    gpu.used -= buffer.mapped().bytes;
    munmap(buffer.mapped().pages, buffer.mapped().mapped + getpagesize());
  });
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  Call([=](Gpu& gpu) {
    ++gpu.counts.pinnings;
    *data = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
    gpu.pinned[static_cast<const char*>(*data)] = {bytes};
  });
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  return Call([=](Gpu& gpu) {
    gpu.RunAll();
    Require(gpu.pinned.erase(static_cast<const char*>(data)) == 1,
            "cudaFreeHost needs a result of cudaMallocHost");
    std::free(data);
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return Call([=](Gpu& gpu) {
    Require(Holds(gpu.memory, data, bytes), "cudaMemsetAsync needs device memory");
    if (gpu.settings.idle == 0)
      gpu.Stream(stream)->queue.emplace_back([=] { std::memset(data, value, bytes); });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return Call([=](Gpu& gpu) {
    Require((Holds(gpu.memory, to, bytes) && Holds(gpu.pinned, from, bytes)) ||
                (Holds(gpu.pinned, to, bytes) && Holds(gpu.memory, from, bytes)),
            "an asynchronous copy must join pinned memory and device memory");
    gpu.Stream(stream)->queue.emplace_back([=] { std::memcpy(to, from, bytes); });
  });
}

// As the default stream does not wait for non-blocking ones, this waits for no queued work.
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  return Call([=](Gpu& gpu) {
    gpu.Protect(PROT_READ | PROT_WRITE);
    std::memcpy(to, from, bytes);
    gpu.Protect(PROT_NONE);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned /*flags*/) {
  return Call([=](Gpu& gpu) {
    const auto stream = std::make_shared<CUstream_st>();
    gpu.streams[*handle = stream.get()] = stream;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Call([=](Gpu& gpu) {
    gpu.RunUntil(*gpu.Stream(stream), stream->End());
    gpu.streams.erase(stream);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call([=](Gpu& gpu) {
    ++gpu.counts.host_waits;
    gpu.RunUntil(*gpu.Stream(stream), stream->End());
  });
}

cudaError_t cudaDeviceSynchronize() {
  return Call([](Gpu& gpu) {
    ++gpu.counts.host_waits;
    gpu.RunAll();
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Call([=](Gpu&) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call([=](Gpu& gpu) { *event = {gpu.Stream(stream), stream->End()}; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Call([=](Gpu& gpu) {
    ++gpu.counts.host_waits;
    if (event->stream != nullptr) gpu.RunUntil(*event->stream, event->position);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return Call([=](Gpu& gpu) {
    if (event->stream == nullptr || gpu.settings.skip_stream_waits != 0) return;
    gpu.Stream(stream)->queue.emplace_back(
        [point = *event] { Gpu::Advance(*point.stream, point.position); });
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return Call([=](Gpu& gpu) { gpu.Stream(stream)->captured.emplace(); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  Call([=](Gpu& gpu) {
    Require(stream->captured.has_value(), "a capture must have begun");
    CUgraph_st captured{*std::exchange(stream->captured, std::nullopt)};
    *graph = absl::StrContains(gpu.settings.refuse, "graphs") ? nullptr : new CUgraph_st(captured);
  });
  return *graph == nullptr ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return Call([=](Gpu& gpu) {
    ++gpu.counts.graph_launches;
    QueueLaunch(stream, [launches = graph->launches] {
      for (const std::function<void()>& launch : launches) launch();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace tandem::emulator
