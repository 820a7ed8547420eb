#include "worker/data/byte_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "common/base/cache.h"
#include "common/base/status.h"

namespace tandem {

ByteStore::~ByteStore() {
  if (file_ >= 0) close(file_);
}

absl::Status ByteStore::Grow(const void* data, size_t size) {
  constexpr size_t kWriteSize = 1 << 20;
  if (file_ < 0 && tail_.size() + size <= budget_) {
    // Pages that are reserved and never written take no memory, so large steps cost nothing.
    tail_.reserve(std::min(std::max(8 * (tail_.size() + size), kWriteSize), budget_));
  } else {
    const std::string where = "cannot keep the parsed data in " + CacheFolder().string();
    if (file_ < 0) {
      RETURN_IF_ERROR(MakeDirectories(CacheFolder()));
      std::string name = CacheFolder() / "rows-XXXXXX";
      file_ = mkostemp(name.data(), O_CLOEXEC);
      if (file_ < 0 || unlink(name.c_str()) != 0) return absl::ErrnoToStatus(errno, where);
    }
    for (std::string_view rest = tail_; !rest.empty();) {
      const ssize_t written = write(file_, rest.data(), rest.size());
      if (written < 0) return absl::ErrnoToStatus(errno, where);
      rest.remove_prefix(written);
    }
    spilled_ += std::ssize(tail_);
    tail_.clear();
    tail_.shrink_to_fit();
    tail_.reserve(kWriteSize);
  }
  tail_.append(static_cast<const char*>(data), size);
  return absl::OkStatus();
}

absl::Status ByteStore::Read(int64_t offset, size_t size, void* out) const {
  auto* next = static_cast<char*>(out);
  while (size > 0 && offset < spilled_) {
    const ssize_t read = pread(file_, next, std::min<size_t>(size, spilled_ - offset), offset);
    if (read <= 0)
      return absl::ErrnoToStatus(read < 0 ? errno : EIO, "cannot read the parsed data");
    next += read;
    offset += read;
    size -= read;
  }
  if (size > 0) std::memcpy(next, &tail_[offset - spilled_], size);
  return absl::OkStatus();
}

}  // namespace tandem
