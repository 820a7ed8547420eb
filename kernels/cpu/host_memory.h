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

}  // namespace tandem::cpu
