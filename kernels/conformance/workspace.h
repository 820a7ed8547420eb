// The buffers of one conformance case on one device. Inputs come from a seed, so every device gets
// the same ones, and every buffer is read back afterwards, so a write to an input is caught too.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/arena.h"
#include "kernels/device.h"

namespace tandem::conformance {

class Workspace {
 public:
  struct Contents {
    // Absent unless it holds numbers that may differ by the case's tolerance.
    std::optional<ops::DType> type;
    std::vector<uint8_t> bytes;
  };

  // `type` is that of its tensors.
  explicit Workspace(Device* device, ops::DType type = ops::DType::kFp32)
      : arena_(device), type_(type) {}

  // Uniform in [low, high).
  float* Floats(int64_t n, float low = -1, float high = 1);
  // Element i is value(i, a uniform number in [0, 1)).
  float* Floats(int64_t n, const std::function<float(int64_t, float)>& value);
  // The same two, rounded to the workspace's type.
  ops::Tensor Tensor(int64_t n, float low = -1, float high = 1);
  ops::Tensor Tensor(int64_t n, const std::function<float(int64_t, float)>& value);
  // Uniform in [0, limit).
  int32_t* Integers(int64_t n, int limit);
  int32_t* Integers(const std::vector<int32_t>& values);
  // Zeros, compared exactly. With `floats` they are compared within the case's tolerance.
  template <typename T>
  T* Zeros(int64_t n, bool floats = false) {
    return static_cast<T*>(Add(nullptr, static_cast<size_t>(n) * sizeof(T),
                               floats ? std::optional(ops::DType::kFp32) : std::nullopt));
  }

  absl::Status status() const;
  // In the order in which the buffers were made.
  absl::StatusOr<std::vector<Contents>> ReadAll();

 private:
  struct Buffer {
    void* data;
    size_t bytes;
    std::optional<ops::DType> type;
  };

  float NextUniform();
  ops::Tensor Draw(ops::DType type, int64_t n, const std::function<float(int64_t, float)>& value);
  void* Add(const void* contents, size_t bytes, std::optional<ops::DType> type);

  Arena arena_;
  ops::DType type_;
  std::vector<Buffer> buffers_;
  uint32_t draws_ = 0;
  absl::Status status_;
};

}  // namespace tandem::conformance
