// The buffers of one conformance case on one device. Inputs come from a seed, so every device gets
// the same ones, and every buffer is read back afterwards, so a write to an input is caught too.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/arena.h"
#include "kernels/device.h"

namespace tandem::conformance {

class Workspace {
 public:
  struct Contents {
    bool floats;
    std::vector<uint8_t> bytes;
  };

  explicit Workspace(Device* device) : arena_(device) {}

  // Uniform in [low, high).
  float* Floats(int64_t n, float low = -1, float high = 1);
  // Element i is value(i, a uniform number in [0, 1)).
  float* Floats(int64_t n, const std::function<float(int64_t, float)>& value);
  // Uniform in [0, limit).
  int32_t* Integers(int64_t n, int limit);
  int32_t* Integers(const std::vector<int32_t>& values);
  // Zeros, compared exactly. With `floats` they are compared within the case's tolerance.
  template <typename T>
  T* Zeros(int64_t n, bool floats = false) {
    return static_cast<T*>(Add(nullptr, static_cast<size_t>(n) * sizeof(T), floats));
  }

  absl::Status status() const;
  // In the order in which the buffers were made.
  absl::StatusOr<std::vector<Contents>> ReadAll();

 private:
  struct Buffer {
    void* data;
    size_t bytes;
    bool floats;
  };

  float NextUniform();
  void* Add(const void* contents, size_t bytes, bool floats);

  Arena arena_;
  std::vector<Buffer> buffers_;
  uint32_t draws_ = 0;
  absl::Status status_;
};

}  // namespace tandem::conformance
