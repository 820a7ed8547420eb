// Bytes that are appended once and then read anywhere. They stay in memory up to a budget, and
// beyond it in a nameless file in the cache folder, which is how data larger than memory streams.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace tandem {

// Once appending is over, reading is thread-safe.
class ByteStore {
 public:
  explicit ByteStore(size_t budget) : budget_(budget) {}
  ByteStore(const ByteStore&) = delete;
  ByteStore& operator=(const ByteStore&) = delete;
  ~ByteStore();

  absl::Status Append(const void* data, size_t size) {
    if (tail_.size() + size > tail_.capacity()) return Grow(data, size);
    tail_.append(static_cast<const char*>(data), size);
    return absl::OkStatus();
  }

  int64_t size() const { return spilled_ + std::ssize(tail_); }
  absl::Status Read(int64_t offset, size_t size, void* out) const;

 private:
  absl::Status Grow(const void* data, size_t size);

  size_t budget_;
  int file_ = -1;
  int64_t spilled_ = 0;
  // What follows the file's contents.
  std::string tail_;
};

}  // namespace tandem
