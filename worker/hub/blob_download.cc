#include "worker/hub/blob_download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/clock.h"
#include "common/base/sha256.h"
#include "common/base/status.h"
#include "worker/hub/model_cache.h"

namespace tandem::hf {
namespace {

constexpr int64_t kMegabyte = 1'000'000;
// A download of this size is reported from its start, and a smaller one after a second.
constexpr int64_t kLargeDownload = 10 * kMegabyte;
constexpr int kMaxAttemptsWithoutProgress = 6;

absl::Status CorruptDownload(std::string_view fault) {
  return absl::DataLossError(absl::StrCat(
      "the download ", fault, " and was discarded; try again, and check any proxy or mirror"));
}

class BlobDownload {
 public:
  BlobDownload(const Client& client, const std::string& file, const FileInfo& info,
               const CancelCheck& cancelled, const ProgressReport& progress)
      : client_(client), file_(file), info_(info), cancelled_(cancelled), progress_(progress) {}

  absl::Status Run(const Path& blob) {
    partial_ = blob.string() + ".incomplete";
    descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor_ < 0) return CacheWriteError(partial_, errno);
    const absl::Cleanup closer = [this] { close(descriptor_); };
    size_ = lseek(descriptor_, 0, SEEK_END);
    if (size_ < 0) return CacheWriteError(partial_, errno);
    RETURN_IF_ERROR(CheckFreeSpace());
    next_report_ = Now() + (info_.size.value_or(0) >= kLargeDownload ? 0 : 1);

    const bool resumed = size_ > 0;
    absl::Status status = ReceiveAndVerify();
    if (resumed && absl::IsDataLoss(status)) {
      // The bytes that an earlier process left may be the damaged ones.
      RETURN_IF_ERROR(Truncate());
      status = ReceiveAndVerify();
    }
    if (status.ok() && (fsync(descriptor_) != 0 || rename(partial_.c_str(), blob.c_str()) != 0)) {
      status = CacheWriteError(blob, errno);
    }
    // On a file system without locks, another process may have finished the blob first.
    if (Exists(blob)) return absl::OkStatus();
    if (absl::IsDataLoss(status) || size_ == 0) unlink(partial_.c_str());
    return status;
  }

 private:
  absl::Status CheckFreeSpace() const {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(partial_, error);
    const int64_t needed = info_.size.value_or(0) - size_;
    // Some network file systems report no capacity at all.
    if (error || space.capacity == 0 || std::cmp_less_equal(needed, space.available)) {
      return absl::OkStatus();
    }
    return WithContext(absl::StrCat("the download needs ", needed / kMegabyte, " MB and ",
                                    space.available / kMegabyte, " MB are free"),
                       CacheWriteError(partial_, ENOSPC));
  }

  absl::Status ReceiveAndVerify() {
    RETURN_IF_ERROR(ReceiveWithRetries());
    if (info_.size.has_value() && size_ != *info_.size) return CorruptDownload("is too long");
    if (!IsSha256(info_.etag)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string digest, FileSha256(partial_, cancelled_));
    return digest == info_.etag ? absl::OkStatus() : CorruptDownload("does not match its SHA-256");
  }

  absl::Status ReceiveWithRetries() {
    // A server that ignores ranges starts over each time, so progress means a new largest size.
    int64_t largest = size_;
    int failures = 0;
    while (!info_.size.has_value() || size_ < *info_.size) {
      absl::Status status = client_.Read(
          info_.commit, file_, size_,
          [this](int64_t offset, std::string_view data) { return Write(offset, data); });
      if (status.ok()) {
        if (size_ >= info_.size.value_or(0)) break;
        status = absl::UnavailableError("the server sent less than the whole file; try again");
      }
      if (!absl::IsUnavailable(status)) return status;
      failures = size_ > largest ? 0 : failures + 1;
      largest = std::max(largest, size_);
      if (failures == kMaxAttemptsWithoutProgress) {
        return WithContext(absl::StrCat("stopped at ", Amount(), ", where the next run resumes"),
                           status);
      }
      RETURN_IF_ERROR(SleepUnlessCancelled(0.2 * (1 << failures), cancelled_));
    }
    return absl::OkStatus();
  }

  absl::Status Write(int64_t offset, std::string_view data) {
    if (offset == 0 && size_ > 0) RETURN_IF_ERROR(Truncate());
    if (info_.size.has_value() && size_ + std::ssize(data) > *info_.size) {
      return CorruptDownload("is too long");
    }
    while (!data.empty()) {
      const ssize_t written = pwrite(descriptor_, data.data(), data.size(), size_);
      if (written < 0) return CacheWriteError(partial_, errno);
      data.remove_prefix(written);
      size_ += written;
    }
    if (progress_ != nullptr && Now() >= next_report_) {
      progress_(absl::StrCat("Downloading ", file_, ": ", Amount()));
      next_report_ = Now() + 1;
    }
    return absl::OkStatus();
  }

  absl::Status Truncate() {
    if (ftruncate(descriptor_, 0) != 0) return CacheWriteError(partial_, errno);
    size_ = 0;
    return absl::OkStatus();
  }

  // Such as "120 of 269 MB".
  std::string Amount() const {
    if (!info_.size.has_value()) return absl::StrCat(size_ / kMegabyte, " MB");
    const bool large = *info_.size >= kLargeDownload;
    const int64_t unit = large ? kMegabyte : 1000;
    return absl::StrCat(size_ / unit, " of ", *info_.size / unit, large ? " MB" : " kB");
  }

  const Client& client_;
  const std::string& file_;
  const FileInfo& info_;
  const CancelCheck& cancelled_;
  const ProgressReport& progress_;
  Path partial_;
  int descriptor_ = -1;
  int64_t size_ = 0;  // The bytes in `partial_`.
  double next_report_ = 0;
};

}  // namespace

absl::Status DownloadBlob(const Client& client, const std::string& file, const FileInfo& info,
                          const Path& blob, const CancelCheck& cancelled,
                          const ProgressReport& progress) {
  return BlobDownload(client, file, info, cancelled, progress).Run(blob);
}

}  // namespace tandem::hf
