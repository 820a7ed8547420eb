// Memory, streams and ops: all that models, optimizers and codecs know of the hardware.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tandem {

namespace ops {
struct Op;
}

enum class Memory : uint8_t {
  // Ops use it. The host may not touch it unless the device shares the host's memory.
  kDevice,
  // The host uses it, and copies start or end in it.
  kPinned,
};

// Work on one stream runs in order. Streams are ordered only by events. Batches have a stream of
// their own, so that they never queue behind an update that is waiting to be encoded.
enum class Stream : uint8_t { kCompute, kCopy, kInput };
inline constexpr int kStreams = 3;

// Under TF32, products and convolutions may round their fp32 inputs to 11 bits. Under bf16 they may
// too, and models keep their activations and a copy of their weights in bf16.
enum class Precision : uint8_t { kFp32, kTf32, kBf16 };

constexpr const char* NameOf(Precision precision) {
  return precision == Precision::kBf16 ? "bf16" : precision == Precision::kTf32 ? "TF32" : "fp32";
}

// A point in a stream. One that was never recorded has already passed.
class Event {
 public:
  virtual ~Event() = default;

  // Moves the point to the end of the work now queued on `stream`.
  virtual void Record(Stream stream) = 0;
  // Makes later work on `stream` wait for the point.
  virtual void Block(Stream stream) = 0;
  // Waits on the host for the point, and returns the first error of the work so far. A device that
  // an error has broken, as most do a GPU, returns it at every later wait too.
  virtual absl::Status Wait() = 0;
};

// Calls only queue work, and a failure shows at the next wait. One thread uses a device at a time,
// and the device outlives its events and memory.
class Device {
 public:
  virtual ~Device() = default;

  // For people, as in "CPU (AVX2, 1 thread)".
  virtual std::string Description() const = 0;
  virtual bool SharesHostMemory() const = 0;

  // Starts a job, and holds for later ops. Returns what the device will use, which is fp32 if it
  // has nothing faster.
  virtual Precision SetPrecision(Precision wanted) = 0;

  // Returns zeroed memory, aligned for any vector.
  virtual absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) = 0;
  // Waits for queued work first.
  virtual void Free(Memory memory, void* data) = 0;

  // A pinned buffer that lives as long as the device, for blocking copies. A device that shares the
  // host's memory needs none.
  virtual absl::Span<char> StagingBuffer() = 0;

  // Queues `op`. Only the compute stream takes the ops of models.
  virtual void RunOn(Stream stream, const ops::Op& op) = 0;
  void Run(const ops::Op& op) { RunOn(Stream::kCompute, op); }
  // A hint that the ops between these two calls will come again with the same arguments, so that it
  // pays to make one launch of them.
  virtual void BeginGraph() = 0;
  virtual void EndGraph() = 0;
  // Queues a copy between pinned and device memory.
  virtual void Copy(Stream stream, void* to, const void* from, size_t bytes) = 0;
  virtual std::unique_ptr<Event> NewEvent() = 0;

  // Waits for the ops queued so far.
  absl::Status Synchronize() {
    const std::unique_ptr<Event> done = NewEvent();
    done->Record(Stream::kCompute);
    return done->Wait();
  }

 private:
  friend class Arena;

  // What the living arenas have asked for, granted or not.
  size_t wanted_bytes_ = 0;
};

}  // namespace tandem
