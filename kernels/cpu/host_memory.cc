#include "kernels/cpu/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <new>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"

namespace tandem::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;

constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

void* Aligned(size_t bytes) {
  const bool large = bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, large ? kHugePage : 64, std::max<size_t>(bytes, 1)) != 0)
    return nullptr;
  if (large) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

// From a file whose lines start with a name and a number.
std::optional<size_t> Figure(const std::filesystem::path& path, std::string_view wanted) {
  std::ifstream file(path);
  std::string name;
  for (size_t number = 0; file >> name >> number;) {
    if (name == wanted) return number;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

// Cached files count against a cgroup's limit, but give way.
size_t LeftInCgroups() {
  std::ifstream groups("/proc/self/cgroup");
  std::string line;
  while (std::getline(groups, line) && !line.starts_with("0::/")) {
  }
  if (!groups) return kNoLimit;
  size_t left = kNoLimit;
  for (std::filesystem::path group = "/sys/fs/cgroup" + line.substr(3); group != "/sys/fs";
       group = group.parent_path()) {
    if (size_t limit = 0; std::ifstream(group / "memory.max") >> limit)
      left = std::min(left,
                      limit - std::min(limit, Figure(group / "memory.stat", "anon").value_or(0)));
  }
  return left;
}

}  // namespace

size_t AvailableBytes() {
  return std::min(Figure("/proc/meminfo", "MemAvailable:").value_or(kNoLimit / 1024) * 1024,
                  LeftInCgroups());
}

absl::StatusOr<void*> AllocateHost(size_t bytes) {
  void* data = bytes >= kHugePage && bytes > AvailableBytes() ? nullptr : Aligned(bytes);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "out of memory: %.2f GB more was needed and %.2f GB was free",
        static_cast<double>(bytes) / 1e9, static_cast<double>(AvailableBytes()) / 1e9));
  }

  std::memset(data, 0, bytes);
  return data;
}

void* NewInHugePages(size_t bytes) {
  void* data = Aligned(bytes);
  if (data == nullptr) throw std::bad_alloc();
  return data;
}

}  // namespace tandem::cpu
