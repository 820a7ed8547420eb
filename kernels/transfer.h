// Moves data between the host and a device, with the waits that this takes. Where the two share
// memory, a mirror is one buffer and nothing is copied.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "kernels/arena.h"
#include "kernels/device.h"

namespace tandem {

// A pinned buffer and its twin on the device.
//
//   To the device:    Wait(), write host(), Upload(), queue ops that read device(), Release().
//   To the host:      queue ops that write device(), Download(), Wait(), read host().
class ByteMirror {
 public:
  ByteMirror(Arena& arena, size_t bytes, Stream stream);

  // Waits for the last copy. After that the host side is the caller's.
  absl::Status Wait() { return copied_->Wait(); }
  // The copy overlaps the ops queued since Release(); later ops wait for it. Both directions copy
  // the first `bytes`, or all.
  void Upload(size_t bytes = SIZE_MAX);
  // Says that the ops queued so far are the last to use the device side's contents.
  void Release() { released_->Record(Stream::kCompute); }
  // The copy follows the ops queued so far.
  void Download(size_t bytes = SIZE_MAX);
  // Lets an op on the mirror's own stream write the device side, beside later ops on the compute
  // stream: Fork(), queue that op, DownloadForked(). After Join(), later ops wait for it.
  void Fork();
  void DownloadForked(size_t bytes);
  void Join() { released_->Block(Stream::kCompute); }

  size_t bytes() const { return bytes_; }
  Stream stream() const { return stream_; }

 protected:
  void* host_side() const { return host_side_; }
  void* device_side() const { return device_side_; }

 private:
  void Copy(void* to, const void* from, size_t bytes);

  Device* device_;
  Stream stream_;
  size_t bytes_;
  void* device_side_;
  void* host_side_;
  std::unique_ptr<Event> released_;
  std::unique_ptr<Event> copied_;
};

template <typename T>
class Mirror : public ByteMirror {
 public:
  Mirror(Arena& arena, int64_t count, Stream stream = Stream::kCopy)
      : ByteMirror(arena, static_cast<size_t>(count) * sizeof(T), stream) {}

  T* host() const { return static_cast<T*>(host_side()); }
  T* device() const { return static_cast<T*>(device_side()); }
  size_t size() const { return bytes() / sizeof(T); }
};

// Blocking copies from and to ordinary host memory, for use outside steps. They follow the ops
// queued so far.
absl::Status CopyToDevice(Device& device, void* to, const void* from, size_t bytes);
absl::Status CopyToHost(Device& device, void* to, const void* from, size_t bytes);

}  // namespace tandem
