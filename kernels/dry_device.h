// A device that runs nothing and has no memory, for finding out what a model would do. Its
// addresses are distinct and aligned as a GPU's are, and must not be followed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "kernels/device.h"
#include "kernels/passed_event.h"

namespace tandem {

class DryDevice final : public Device {
 public:
  using Observer = std::function<void(const ops::Op&)>;

  // `observer` is called with each op.
  explicit DryDevice(Observer observer = [](const ops::Op&) {}) : observer_(std::move(observer)) {}

  // Makes models lay themselves out as they would for a CPU.
  void SetSharesHostMemory(bool shares) { shares_host_memory_ = shares; }

  std::string Description() const override { return "a dry run"; }
  bool SharesHostMemory() const override { return shares_host_memory_; }
  Precision SetPrecision(Precision wanted) override { return wanted; }

  absl::StatusOr<void*> Allocate(Memory /*memory*/, size_t bytes) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is there.
    return reinterpret_cast<void*>(std::exchange(next_, (next_ + bytes + 255) / 256 * 256));
  }
  void Free(Memory /*memory*/, void* /*data*/) override {}
  absl::Span<char> StagingBuffer() override { return {}; }
  void BeginGraph() override {}
  void EndGraph() override {}

  void RunOn(Stream /*stream*/, const ops::Op& op) override { observer_(op); }
  void Copy(Stream /*stream*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  std::unique_ptr<Event> NewEvent() override {
    return std::make_unique<PassedEvent>([] { return absl::OkStatus(); });
  }

 private:
  Observer observer_;
  bool shares_host_memory_ = false;
  uintptr_t next_ = 4096;
};

}  // namespace tandem
