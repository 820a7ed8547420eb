// Large zeroed buffers in the host's memory.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"

namespace tandem::cpu {

struct FreeDeleter {
  void operator()(void* data) const { std::free(data); }
};

// What this process could still take: what the machine has free, within its cgroup's limit.
size_t AvailableBytes();

// Returns zeroed, resident memory aligned for any vector, to be released with std::free. It refuses
// what the machine cannot spare: Linux would grant it, and kill the process on first use.
absl::StatusOr<void*> AllocateHost(size_t bytes);

// As operator new, but in huge pages where it is large enough. It is released with std::free.
void* NewInHugePages(size_t bytes);

// An allocator for containers that are read at random, and would otherwise miss the TLB each time.
template <typename T>
struct HugePages {
  using value_type = T;

  HugePages() = default;
  template <typename Other>
  // NOLINTNEXTLINE(google-explicit-constructor): allocators convert.
  HugePages(HugePages<Other> /*other*/) {}
  bool operator==(const HugePages&) const = default;

  T* allocate(size_t count) { return static_cast<T*>(NewInHugePages(count * sizeof(T))); }
  void deallocate(T* data, size_t /*count*/) { std::free(data); }
};

}  // namespace tandem::cpu
