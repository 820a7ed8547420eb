#include "kernels/transfer.h"

#include <algorithm>
#include <cstring>

namespace tandem {
namespace {

// Copies through the device's staging buffer, a piece at a time.
absl::Status BlockingCopy(Device& device, void* to, const void* from, size_t bytes, bool upload) {
  absl::Status status = device.Synchronize();
  if (!status.ok() || bytes == 0) return status;
  if (device.SharesHostMemory()) {
    std::memcpy(to, from, bytes);
    return status;
  }
  char* pinned = device.StagingBuffer().data();
  const size_t piece = device.StagingBuffer().size();
  const std::unique_ptr<Event> copied = device.NewEvent();
  for (size_t offset = 0; offset < bytes && status.ok(); offset += piece) {
    const size_t size = std::min(piece, bytes - offset);
    char* target = static_cast<char*>(to) + offset;
    const char* source = static_cast<const char*>(from) + offset;
    if (upload) std::memcpy(pinned, source, size);
    device.Copy(Stream::kCopy, upload ? target : pinned, upload ? pinned : source, size);
    copied->Record(Stream::kCopy);
    status = copied->Wait();
    if (!upload) std::memcpy(target, pinned, size);
  }
  return status;
}

}  // namespace

ByteMirror::ByteMirror(Arena& arena, size_t bytes, Stream stream)
    : device_(&arena.device()),
      stream_(stream),
      bytes_(bytes),
      device_side_(arena.New<char>(static_cast<int64_t>(bytes))),
      host_side_(device_->SharesHostMemory()
                     ? device_side_
                     : arena.New<char>(static_cast<int64_t>(bytes), Memory::kPinned)),
      released_(device_->NewEvent()),
      copied_(device_->NewEvent()) {}

void ByteMirror::Upload(size_t bytes) {
  Copy(device_side_, host_side_, bytes);
  copied_->Block(Stream::kCompute);
}

void ByteMirror::Download(size_t bytes) {
  Release();
  Copy(host_side_, device_side_, bytes);
}

void ByteMirror::Fork() {
  Release();
  released_->Block(stream_);
}

void ByteMirror::DownloadForked(size_t bytes) {
  released_->Record(stream_);
  Copy(host_side_, device_side_, bytes);
}

void ByteMirror::Copy(void* to, const void* from, size_t bytes) {
  released_->Block(stream_);
  if (to != from) device_->Copy(stream_, to, from, std::min(bytes, bytes_));
  copied_->Record(stream_);
}

absl::Status CopyToDevice(Device& device, void* to, const void* from, size_t bytes) {
  return BlockingCopy(device, to, from, bytes, /*upload=*/true);
}

absl::Status CopyToHost(Device& device, void* to, const void* from, size_t bytes) {
  return BlockingCopy(device, to, from, bytes, /*upload=*/false);
}

}  // namespace tandem
