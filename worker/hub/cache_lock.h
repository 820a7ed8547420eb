// A lock on a file in a cache that several processes share. The holder of an exclusive lock may
// remove that file.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "worker/hub/cancellation.h"

namespace tandem {

// It ends with the object or the process. On a file system without locks, everyone gets it.
class CacheLock {
 public:
  enum class Mode : uint8_t { kShared, kExclusive };
  // Makes the error for a path and an errno.
  using Explain = absl::FunctionRef<absl::Status(const Path&, int)>;

  // It tries at least once, and then waits until `cancelled`.
  static absl::StatusOr<std::unique_ptr<CacheLock>> Acquire(const Path& path, Mode mode,
                                                            const hf::CancelCheck& cancelled,
                                                            Explain explain);
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;
  ~CacheLock();

  // False on a file system without locks.
  bool excludes_others() const { return excludes_others_; }

 private:
  explicit CacheLock(int descriptor) : descriptor_(descriptor) {}

  const int descriptor_;
  bool excludes_others_ = true;
};

}  // namespace tandem
