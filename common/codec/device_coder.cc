#include "common/codec/device_coder.h"

#include <vector>

#include "common/base/status.h"
#include "kernels/ops/ops.h"

namespace tandem {

void DeviceCoder::OnHost(float* values, int64_t n, absl::FunctionRef<void(float*)> change) {
  std::vector<float> copy(n);
  status_.Update(CopyToHost(*device_, copy.data(), values, n * sizeof(float)));
  if (!status_.ok()) return;
  change(copy.data());
  status_.Update(CopyToDevice(*device_, values, copy.data(), n * sizeof(float)));
}

void DeviceCoder::Encode(const Codec& codec, float* values, int64_t n, uint64_t seed,
                         uint8_t* bytes, int64_t position, Stream stream) {
  if (!codec.zfp_.has_value())
    return device_->RunOn(stream, ops::Encode{codec.format_, values, n, seed, bytes, position});
  std::vector<uint8_t> encoded(codec.Bytes(n));
  OnHost(values, n, [&](float* copy) { codec.Encode(copy, n, seed, encoded.data()); });
  status_.Update(CopyToDevice(*device_, bytes, encoded.data(), encoded.size()));
}

void DeviceCoder::DecodeAdd(const Codec& codec, const uint8_t* bytes, int64_t n, float scale,
                            float* out) {
  if (!codec.zfp_.has_value())
    return device_->Run(ops::DecodeAdd{codec.format_, bytes, n, scale, out});
  std::vector<uint8_t> encoded(codec.Bytes(n));
  status_.Update(CopyToHost(*device_, encoded.data(), bytes, encoded.size()));
  OnHost(out, n, [&](float* copy) { codec.DecodeAdd(encoded.data(), n, scale, copy); });
}

absl::Status UploadPayloads(absl::Span<const absl::Cord> payloads, Mirror<uint8_t>& mirror) {
  RETURN_IF_ERROR(mirror.Wait());
  size_t size = 0;
  for (const absl::Cord& payload : payloads)
    CopyBytes(payload, mirror.host() + std::exchange(size, size + payload.size()));
  mirror.Upload(size);
  return absl::OkStatus();
}

}  // namespace tandem
