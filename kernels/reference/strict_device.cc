#include "kernels/reference/strict_device.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "kernels/ops/ops.h"

namespace tandem {
namespace {

class StrictDevice final : public Device {
 public:
  StrictDevice() { BuffersIn(Memory::kPinned).emplace(staging_.data(), staging_.size()); }

  std::string Description() const override { return "the reference device"; }
  bool SharesHostMemory() const override { return false; }
  Precision SetPrecision(Precision wanted) override { return wanted; }

  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    void* data = mmap(nullptr, bytes, memory == Memory::kDevice ? PROT_NONE : kOpen,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return absl::ResourceExhaustedError("out of memory");
    BuffersIn(memory).emplace(static_cast<const char*>(data), bytes);
    return data;
  }

  void Free(Memory memory, void* data) override {
    for (int stream = 0; stream < kStreams; ++stream) RunUntil(EndOf(static_cast<Stream>(stream)));
    munmap(data, BuffersIn(memory).extract(static_cast<const char*>(data)).mapped());
  }

  absl::Span<char> StagingBuffer() override { return absl::MakeSpan(staging_); }
  void BeginGraph() override {}
  void EndGraph() override {}

  void RunOn(Stream stream, const ops::Op& op) override {
    QueueOf(stream).work.emplace_back([op] {
      ops::VisitOp(op, [](const auto& specialized) {
        for (int64_t i = 0; i < Items(specialized); ++i) Apply(specialized, i);
      });
    });
  }

  void Copy(Stream stream, void* to, const void* from, size_t bytes) override {
    if (!(Holds(Memory::kDevice, to, bytes) && Holds(Memory::kPinned, from, bytes)) &&
        !(Holds(Memory::kPinned, to, bytes) && Holds(Memory::kDevice, from, bytes))) {
      status_.Update(absl::InternalError("a copy must join pinned memory and device memory"));
      return;
    }
    QueueOf(stream).work.emplace_back([=] { std::memcpy(to, from, bytes); });
  }

  std::unique_ptr<Event> NewEvent() override { return std::make_unique<LazyEvent>(this); }

 private:
  static constexpr int kOpen = PROT_READ | PROT_WRITE;

  using Buffers = std::map<const char*, size_t>;

  struct Queue {
    std::deque<std::function<void()>> work;
    size_t done = 0;
  };

  struct Point {
    Stream stream = Stream::kCompute;
    size_t position = 0;
  };

  class LazyEvent final : public Event {
   public:
    explicit LazyEvent(StrictDevice* device) : device_(device) {}

    void Record(Stream stream) override { point_ = device_->EndOf(stream); }
    void Block(Stream stream) override {
      device_->QueueOf(stream).work.emplace_back(
          [device = device_, point = point_] { device->Advance(point); });
    }
    absl::Status Wait() override {
      device_->RunUntil(point_);
      return device_->status_;
    }

   private:
    StrictDevice* device_;
    Point point_;
  };

  Buffers& BuffersIn(Memory memory) { return buffers_[static_cast<size_t>(memory)]; }
  Queue& QueueOf(Stream stream) { return queues_[static_cast<size_t>(stream)]; }
  Point EndOf(Stream stream) {
    return {stream, QueueOf(stream).done + QueueOf(stream).work.size()};
  }

  bool Holds(Memory memory, const void* data, size_t bytes) {
    const auto* first = static_cast<const char*>(data);
    auto buffer = BuffersIn(memory).upper_bound(first);
    if (buffer == BuffersIn(memory).begin()) return false;
    --buffer;
    return first + bytes <= buffer->first + buffer->second;
  }

  void Advance(Point point) {
    Queue& queue = QueueOf(point.stream);
    while (queue.done < point.position) {
      const std::function<void()> work = std::move(queue.work.front());
      queue.work.pop_front();
      ++queue.done;
      work();
    }
  }

  void RunUntil(Point point) {
    if (QueueOf(point.stream).done >= point.position) return;
    Protect(kOpen);
    Advance(point);
    Protect(PROT_NONE);
  }

  void Protect(int protection) {
    for (const auto& [data, bytes] : BuffersIn(Memory::kDevice)) {
      mprotect(const_cast<char*>(data), bytes, protection);
    }
  }

  std::array<char, 1 << 18> staging_{};
  std::array<Buffers, 2> buffers_;
  std::array<Queue, kStreams> queues_;
  absl::Status status_;
};

}  // namespace

std::unique_ptr<Device> NewStrictDevice() { return std::make_unique<StrictDevice>(); }

}  // namespace tandem
