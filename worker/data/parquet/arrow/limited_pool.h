// Memory for Arrow, with a limit, since the sizes that it allocates come from the file.
#pragma once

#include <cstdint>
#include <string>

#include "arrow/memory_pool.h"
#include "arrow/status.h"

namespace tandem::parquet_plugin {

class LimitedPool final : public arrow::MemoryPool {
 public:
  explicit LimitedPool(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  void set_limit(int64_t limit) { limit_ = limit; }
  // Whether it has ever refused. Arrow passes some failures on as plain text.
  bool exceeded() const { return exceeded_; }

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    ARROW_RETURN_NOT_OK(CheckRoom(size));
    return pool_.Allocate(size, alignment, out);
  }
  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment,
                           uint8_t** data) override {
    ARROW_RETURN_NOT_OK(CheckRoom(new_size - old_size));
    return pool_.Reallocate(old_size, new_size, alignment, data);
  }
  void Free(uint8_t* data, int64_t size, int64_t alignment) override {
    pool_.Free(data, size, alignment);
  }
  int64_t bytes_allocated() const override { return pool_.bytes_allocated(); }
  int64_t total_bytes_allocated() const override { return pool_.total_bytes_allocated(); }
  int64_t num_allocations() const override { return pool_.num_allocations(); }
  std::string backend_name() const override { return pool_.backend_name(); }

 private:
  arrow::Status CheckRoom(int64_t size) {
    if (size <= limit_ - bytes_allocated()) return arrow::Status::OK();
    exceeded_ = true;
    return arrow::Status::OutOfMemory("over the limit");
  }

  arrow::ProxyMemoryPool pool_{arrow::system_memory_pool()};
  int64_t limit_;
  bool exceeded_ = false;
};

}  // namespace tandem::parquet_plugin
