// Takes pieces between payloads and a device, through pinned buffers of its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/status.h"
#include "common/codec/device_coder.h"
#include "kernels/ops/ops.h"
#include "kernels/transfer.h"

namespace tandem {

class DeviceStagingBuffer {
 public:
  // For up to `most` values at a time, raw or in that codec.
  DeviceStagingBuffer(Arena& arena, int64_t most, const Codec& codec)
      : device_(&arena.device()),
        coder_(device_),
        down_(arena, most),
        up_(arena, std::max(codec.Bytes(most), Codec::Raw().Bytes(most))) {}

  // Waits for the device. The result is valid until the next call.
  absl::StatusOr<absl::Span<const float>> Fetch(const float* values, int64_t n) {
    device_->Run(ops::Scale{down_.device(), values, 1, n});
    down_.Download(n * sizeof(float));
    RETURN_IF_ERROR(down_.Wait());
    RETURN_IF_ERROR(coder_.status());
    return absl::MakeConstSpan(down_.host(), n);
  }

  // Queues out += scale * the payload's values.
  absl::Status Add(const Codec& codec, const absl::Cord& payload, int64_t n, float scale,
                   float* out) {
    ASSIGN_OR_RETURN(const absl::Cord bytes, codec.FromPayload(payload, n));
    RETURN_IF_ERROR(UploadPayloads({&bytes, 1}, up_));
    coder_.DecodeAdd(codec, up_.device(), n, scale, out);
    up_.Release();
    return absl::OkStatus();
  }

 private:
  Device* device_;
  DeviceCoder coder_;
  Mirror<float> down_;
  Mirror<uint8_t> up_;
};

inline absl::Cord RawPayload(absl::Span<const float> values) {
  return absl::Cord(
      std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)));
}

}  // namespace tandem
