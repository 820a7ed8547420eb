// Owns a set of buffers on one device. Everything is allocated during set-up, so steps allocate
// nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "kernels/device.h"
#include "kernels/ops/tensor.h"

namespace tandem {

class Arena {
 public:
  explicit Arena(Device* device) : device_(device) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Returns `count` zeroed elements, or null once an allocation has failed. Check status() before
  // using any of them.
  template <typename T>
  T* New(int64_t count, Memory memory = Memory::kDevice) {
    return static_cast<T*>(Allocate(memory, static_cast<size_t>(count) * sizeof(T)));
  }

  ops::Tensor NewTensor(ops::DType type, int64_t count) {
    return {New<char>(count * ops::SizeOf(type)), type};
  }

  // An error names the total that all the device's arenas have asked for.
  absl::Status status() const;

  Device& device() const { return *device_; }
  int64_t bytes() const { return static_cast<int64_t>(requested_bytes_); }

 private:
  void* Allocate(Memory memory, size_t bytes);

  Device* device_;
  std::vector<std::pair<Memory, void*>> buffers_;
  size_t requested_bytes_ = 0;
  absl::Status failure_;
};

}  // namespace tandem
