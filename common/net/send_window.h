// Limits what a dialed stream has sent and its server has not yet read to what the link's delay
// calls for. A server therefore buffers a few megabytes for a peer nearby, while a far one can
// still fill its link.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>

#include "common/net/rpc.h"
#include "proto/data.pb.h"

namespace tandem {

// The sender's end. Thread-safe.
class SendWindow {
 public:
  explicit SendWindow(double round_trip_seconds)
      : size_(static_cast<int64_t>(std::clamp<double>(round_trip_seconds * kBytesPerSecond,
                                                      kSmallestWindow, kLargestWindow))) {}

  // Counts a frame that is being sent. Returns whether there is room for another.
  bool Add(const WorkerFrame& frame) {
    const auto bytes = static_cast<int64_t>(frame.ByteSizeLong());
    const std::scoped_lock lock(mutex_);
    sent_ += bytes;
    return HasRoom();
  }
  // Returns false once it is closed.
  bool AwaitRoom() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || HasRoom(); });
    return !closed_;
  }
  // Takes OwnerFrame.bytes_read.
  void OnRead(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    read_ = std::max(read_, bytes);
    changed_.notify_all();
  }
  void Close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  static constexpr int64_t kSmallestWindow = 4 << 20;
  // 2 Gbit/s. Nearer links are faster, but the smallest window covers their delay.
  static constexpr double kBytesPerSecond = 250e6;

  bool HasRoom() const { return sent_ - read_ < size_; }

  const int64_t size_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t sent_ = 0;
  int64_t read_ = 0;
  bool closed_ = false;
};

// The server's end.
class ReadCounter {
 public:
  // Counts a frame that has been read. Returns a receipt for the sender after each half megabyte.
  std::optional<OwnerFrame> Count(const WorkerFrame& frame) {
    read_ += static_cast<int64_t>(frame.ByteSizeLong());
    if (read_ - told_ < kReceiptBytes) return std::nullopt;
    OwnerFrame receipt;
    receipt.set_bytes_read(told_ = read_);
    return receipt;
  }

 private:
  static constexpr int64_t kReceiptBytes = 512 << 10;

  int64_t read_ = 0;
  int64_t told_ = 0;
};

}  // namespace tandem
