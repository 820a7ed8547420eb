#include "kernels/arena.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "kernels/size_text.h"

namespace tandem {

Arena::~Arena() {
  device_->wanted_bytes_ -= requested_bytes_;
  for (const auto& [memory, data] : buffers_) device_->Free(memory, data);
}

void* Arena::Allocate(Memory memory, size_t bytes) {
  requested_bytes_ += bytes;
  device_->wanted_bytes_ += bytes;
  if (!failure_.ok()) return nullptr;
  const absl::StatusOr<void*> data = device_->Allocate(memory, std::max<size_t>(bytes, 1));
  if (!data.ok()) {
    failure_ = data.status();
    return nullptr;
  }
  buffers_.emplace_back(memory, *data);
  return *data;
}

absl::Status Arena::status() const {
  if (!absl::IsResourceExhausted(failure_)) return failure_;
  return absl::Status(
      failure_.code(),
      absl::StrFormat(
          "%s cannot hold the %s or more that this needs (%s); use a smaller model or batch",
          device_->Description(), SizeText(device_->wanted_bytes_), failure_.message()));
}

}  // namespace tandem
