// Runs codecs on a device's memory. All but ZFP are ops of the device. ZFP runs on the host, so
// where that has other memory, the host waits while the floats come across and go back.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/codec/codec.h"
#include "kernels/transfer.h"

namespace tandem {

class DeviceCoder {
 public:
  explicit DeviceCoder(Device* device) : device_(device) {}

  // As Codec's, in order with the ops that are queued. Chunks that lie end to end can be coded in
  // one call, and their bytes then lie end to end too. `position` is that of ops::Encode.
  void Encode(const Codec& codec, float* values, int64_t n, uint64_t seed, uint8_t* bytes,
              int64_t position = 0, Stream stream = Stream::kCompute);
  void DecodeAdd(const Codec& codec, const uint8_t* bytes, int64_t n, float scale, float* out);

  // The first copy that failed. Check it after waiting for the device.
  const absl::Status& status() const { return status_; }

 private:
  // Lets `change` work on the host's copy of values[n].
  void OnHost(float* values, int64_t n, absl::FunctionRef<void(float*)> change);

  Device* device_;
  absl::Status status_;
};

// Lays checked payloads end to end in `mirror`, and starts their copy to the device. The caller
// queues the ops that decode them, and then releases the mirror.
absl::Status UploadPayloads(absl::Span<const absl::Cord> payloads, Mirror<uint8_t>& mirror);

}  // namespace tandem
