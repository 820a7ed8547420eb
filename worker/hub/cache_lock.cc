#include "worker/hub/cache_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "common/base/status.h"

namespace tandem {
namespace {

bool IsOpenAt(int descriptor, const Path& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CacheLock>> CacheLock::Acquire(const Path& path, Mode mode,
                                                              const hf::CancelCheck& cancelled,
                                                              Explain explain) {
  while (true) {
    int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const int open_error = errno;
    // Another user's lock file may be read-only, which flock() accepts.
    if (descriptor < 0) descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return explain(path, open_error);
    std::unique_ptr<CacheLock> lock(new CacheLock(descriptor));
    if (flock(descriptor, (mode == Mode::kShared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0) {
      // The last holder may have deleted the file, as Python's filelock does, and a deleted file
      // locks out nobody.
      if (IsOpenAt(descriptor, path)) return lock;
    } else if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) {
      // Some cluster file systems have no locks. Concurrent downloads then write the same bytes.
      lock->excludes_others_ = false;
      return lock;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return explain(path, errno);
    }
    RETURN_IF_ERROR(hf::SleepUnlessCancelled(0.05, cancelled));
  }
}

CacheLock::~CacheLock() { close(descriptor_); }

}  // namespace tandem
