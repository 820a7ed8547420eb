#include "kernels/cpu/host_memory.h"

#include <sys/mman.h>

#include <cstring>
#include <fstream>
#include <limits>
#include <string>

#include "absl/strings/str_format.h"

namespace tandem::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;

size_t AvailableBytes() {
  std::ifstream meminfo("/proc/meminfo");
  std::string name;
  size_t kibibytes = 0;
  while (meminfo >> name >> kibibytes) {
    if (name == "MemAvailable:") return kibibytes * 1024;
    meminfo.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::numeric_limits<size_t>::max();
}

}  // namespace

absl::StatusOr<void*> AllocateHost(size_t bytes) {
  const bool large = bytes >= kHugePage;
  void* data = nullptr;
  if ((large && bytes > AvailableBytes()) ||
      posix_memalign(&data, large ? kHugePage : 64, bytes) != 0) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "out of memory: %.2f GB more was needed and %.2f GB was free",
        static_cast<double>(bytes) / 1e9, static_cast<double>(AvailableBytes()) / 1e9));
  }
  if (large) madvise(data, bytes, MADV_HUGEPAGE);
  std::memset(data, 0, bytes);
  return data;
}

}  // namespace tandem::cpu
